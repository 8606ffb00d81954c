package controller

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rouse-vm/rouse/api"
)

type metrics struct {
	wakes      *prometheus.HistogramVec
	operations *prometheus.CounterVec
	inFlight   prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer, n *node, sandboxes *registry, total api.Resources) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		wakes: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rouse_wake_seconds", Help: "Time from the start of a wake until the sandbox admits requests, by depth.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 16),
		}, []string{"depth"}),
		operations: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "rouse_operations_total", Help: "Operations that have ended, by kind and status.",
		}, []string{"kind", "status"}),
		inFlight: factory.NewGauge(prometheus.GaugeOpts{Name: "rouse_operations_in_flight", Help: "Operations that have not ended."}),
	}
	for _, depth := range []api.Depth{api.DepthWarm, api.DepthMemory, api.DepthCold} {
		m.wakes.WithLabelValues(string(depth))
	}
	gauge := func(name, help string, read func() int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	gauge("rouse_held_requests", "Requests that are waiting for a sandbox.", n.held.Load)
	gauge("rouse_redis_up", "Whether Redis answers. Without it nothing parks for idleness.", func() int64 {
		if n.deadlines.Up() {
			return 1
		}
		return 0
	})
	gauge("rouse_capacity_cpus", "vCPUs that sandboxes may reserve.", func() int64 { return int64(total.CPUs) })
	gauge("rouse_capacity_memory_bytes", "Memory that sandboxes may reserve.", func() int64 { return int64(total.Memory) })
	gauge("rouse_reserved_cpus", "vCPUs that sandboxes have reserved.", func() int64 { return int64(n.ledger.Reserved().CPUs) })
	gauge("rouse_reserved_memory_bytes", "Memory that sandboxes have reserved.", func() int64 { return int64(n.ledger.Reserved().Memory) })
	gauge("rouse_disk_free_bytes", "Free space where the data folder is.", func() int64 { free, _ := n.space.Free(); return int64(free) })
	gauge("rouse_disk_reserve_bytes", "Free space that new work must leave.", func() int64 { return int64(n.space.Size) })
	if registerer != nil {
		registerer.MustRegister(n.network, census{sandboxes, prometheus.NewDesc("rouse_sandboxes", "Sandboxes, by status.", []string{"status"}, nil)})
	}
	return m
}

// census counts sandboxes when it is scraped.
type census struct {
	sandboxes *registry
	desc      *prometheus.Desc
}

func (c census) Describe(out chan<- *prometheus.Desc) { out <- c.desc }

func (c census) Collect(out chan<- prometheus.Metric) {
	counts := map[api.Status]int{}
	for _, sb := range c.sandboxes.all() {
		counts[sb.record().Status]++
	}
	for status := range lifecycle {
		out <- prometheus.MustNewConstMetric(c.desc, prometheus.GaugeValue, float64(counts[status]), string(status))
	}
}
