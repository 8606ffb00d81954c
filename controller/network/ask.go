package network

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/policy"
)

// scrapeLimit keeps a hung daemon from holding up the other metrics.
const scrapeLimit = 2 * time.Second

var errDown = api.Errorf(api.CodeUnavailable, "the egress daemon is down, so guests have no network: roused's log has the cause")

// ask puts a question to the daemon.
func ask[T any](ctx context.Context, l *Link, limit time.Duration, question func(*control.Client, context.Context) (T, error)) (answer T, err error) {
	client := l.session()
	if client == nil {
		return answer, errDown
	}
	limited, cancel := context.WithTimeoutCause(ctx, limit, errHung)
	defer cancel()
	if answer, err = question(client, limited); err != nil && !isRefusal(err) && ctx.Err() == nil {
		err = errors.Join(errDown, err)
	}
	return answer, err
}

// Log returns a sandbox's recent verdicts, oldest first.
func (l *Link) Log(ctx context.Context, id string) ([]control.Entry, error) {
	return askAbout(ctx, l, id, func(c *control.Client, ctx context.Context) ([]control.Entry, error) { return c.Log(ctx, id) })
}

// Check returns the verdict that a flow would get.
func (l *Link) Check(ctx context.Context, id string, flow policy.Flow) (policy.Verdict, error) {
	return askAbout(ctx, l, id, func(c *control.Client, ctx context.Context) (policy.Verdict, error) { return c.Check(ctx, id, flow) })
}

// askAbout is ask once the daemon knows of a sandbox, which may be new.
func askAbout[T any](ctx context.Context, l *Link, id string, question func(*control.Client, context.Context) (T, error)) (answer T, err error) {
	if l.session() == nil || l.Settle(ctx, id) != nil {
		return answer, errDown
	}
	return ask(ctx, l, hangLimit, question)
}

var (
	upMetric       = describe("up", "Whether the egress daemon answers.")
	verdictsMetric = describe("verdicts_total", "Verdicts on guests' traffic.", "protocol", "verdict", "reason")
	nicsMetric     = describe("attached_nics", "Guests that are connected to the egress daemon.")
	flowsMetric    = describe("flows", "Guests' open TCP connections and UDP flows.")
	bytesMetric    = describe("bytes_total", "Bytes in the frames that guests sent (out) and were sent (in).", "direction")
	lookupsMetric  = describe("dns_lookups_total", "Lookups of allowed names.", "cache")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("rouse_egress_"+name, help, labels, nil)
}

// Describe implements prometheus.Collector.
func (*Link) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upMetric, verdictsMetric, nicsMetric, flowsMetric, bytesMetric, lookupsMetric} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. The counters start again with the daemon.
func (l *Link) Collect(out chan<- prometheus.Metric) {
	if l.Status() == api.EgressOff {
		return
	}
	gauge := func(desc *prometheus.Desc, value int) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	stats, err := ask(context.Background(), l, scrapeLimit, (*control.Client).Stats)
	if err != nil {
		gauge(upMetric, 0)
		return
	}
	gauge(upMetric, 1)
	gauge(nicsMetric, stats.Attached)
	gauge(flowsMetric, stats.Flows)
	counter(bytesMetric, stats.BytesOut, "out")
	counter(bytesMetric, stats.BytesIn, "in")
	counter(lookupsMetric, stats.CacheHits, "hit")
	counter(lookupsMetric, stats.CacheMisses, "miss")
	for _, v := range stats.Verdicts {
		counter(verdictsMetric, v.Count, string(v.Protocol), string(v.Action), string(v.Reason))
	}
}
