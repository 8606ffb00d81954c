package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/probe"
)

const (
	guestResolver = "10.88.0.1:53"
	dialRefused   = "dial: connection refused"
	wasReset      = "connection reset by peer"
)

// netGuest is a sandbox whose app sends what a test tells it to.
type netGuest struct {
	*world
	id, ip string
}

func (w *world) guest(policy api.NetworkPolicy, changes ...func(*api.CreateRequest)) netGuest {
	w.t.Helper()
	request := testbed.App()
	request.NetworkPolicy = &policy
	for _, change := range changes {
		change(&request)
	}
	return w.guestOf(w.Create(request).ID)
}

func (w *world) guestOf(id string) netGuest { return netGuest{w, id, w.Sandbox(id).Address} }

func (g netGuest) allow(policy api.NetworkPolicy) api.Network {
	g.t.Helper()
	network, err := g.Client.SetNetwork(g.t.Context(), g.id, policy)
	g.Check(err)
	return network
}

// outcomes may be called from any goroutine.
func (g netGuest) outcomes(request probe.Request) (outcomes []probe.Outcome, err error) {
	body, _ := json.Marshal(request)
	post, err := http.NewRequestWithContext(g.t.Context(), http.MethodPost, g.URL(g.id, testbed.AppPort)+probe.Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	reply, err := g.Do(post)
	if err == nil && (json.Unmarshal([]byte(reply.Body), &outcomes) != nil || len(outcomes) == 0) {
		err = fmt.Errorf("the probe gave %d: %s", reply.Status, reply.Body)
	}
	return outcomes, err
}

// probe returns the outcome that every one of a request's exchanges must have.
func (g netGuest) probe(request probe.Request) probe.Outcome {
	g.t.Helper()
	outcomes, err := g.outcomes(request)
	g.Check(err)
	if len(outcomes) > 1 {
		g.t.Fatalf("exchanges with %s went several ways: %s", request.Address, describeOutcomes(outcomes...))
	}
	return outcomes[0]
}

func describeOutcomes(outcomes ...probe.Outcome) (text string) {
	for _, o := range outcomes {
		text += fmt.Sprintf("[%d times %.300q, error %q]", o.Count, o.Reply, o.Error)
	}
	return text
}

// gets checks that an exchange ends well, with a reply that has a text.
func (g netGuest) gets(text string, request probe.Request) {
	g.t.Helper()
	if got := g.probe(request); got.Error != "" || !strings.Contains(string(got.Reply), text) {
		g.t.Errorf("%s%s gave %s, want %q", request.Address, request.Keep, describeOutcomes(got), text)
	}
}

// fails checks that an exchange ends with an error that has a text, and no reply.
func (g netGuest) fails(text string, request probe.Request) {
	g.t.Helper()
	if got := g.probe(request); got.Error == "" || !strings.Contains(got.Error, text) || len(got.Reply) > 0 {
		g.t.Errorf("%s%s gave %s, want the error %q", request.Address, request.Keep, describeOutcomes(got), text)
	}
}

// sayPing is for an echo server.
func sayPing(address string) probe.Request {
	return probe.Request{Address: address, Send: []byte("ping\n"), Until: "ping\n"}
}

// keepPing is sayPing on a connection that stays open. With no address, it is already.
func keepPing(name, address string) probe.Request {
	request := sayPing(address)
	request.Keep = name
	return request
}

func overUDP(request probe.Request) probe.Request {
	request.Network = "udp"
	return request
}

func getText(host, path string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n"
}

// getOnce is an HTTP request that ends its connection.
func getOnce(address, host string) probe.Request {
	return probe.Request{Address: address, Send: []byte(strings.Replace(getText(host, "/"), "\r\n\r\n", "\r\nConnection: close\r\n\r\n", 1))}
}

// lookup asks a DNS server from inside the guest.
func (g netGuest) lookup(network, server, name string, kind uint16) *dns.Msg {
	g.t.Helper()
	query, err := new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).Pack()
	g.Check(err)
	request, skip := probe.Request{Network: network, Address: server, Send: query}, 0
	if network == "tcp" {
		request.Send, request.HalfClose, skip = append(binary.BigEndian.AppendUint16(nil, uint16(len(query))), query...), true, 2
	}
	got, reply := g.probe(request), new(dns.Msg)
	if len(got.Reply) < skip || reply.Unpack(got.Reply[skip:]) != nil {
		g.t.Fatalf("the lookup of %s over %s gave %s", name, network, describeOutcomes(got))
	}
	return reply
}

// resolves checks a name's last address over UDP and TCP. Empty stands for NXDOMAIN.
func (g netGuest) resolves(name, want string) {
	g.t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		reply, got := g.lookup(network, guestResolver, name, dns.TypeA), "no address"
		if reply.Rcode == dns.RcodeNameError && len(reply.Answer) == 0 {
			got = ""
		}
		for _, record := range reply.Answer {
			if a, ok := record.(*dns.A); ok {
				got = a.A.String()
			}
		}
		if got != want {
			g.t.Errorf("over %s, %s is %q, want %q:\n%s", network, name, got, want, reply)
		}
	}
}

// logsRefusal waits until the guest's log has a refusal with a reason and a rule.
func (g netGuest) logsRefusal(reason, rule string) {
	g.t.Helper()
	g.Eventually(fmt.Sprintf("the network log has a refusal by %s %s", reason, rule), func() bool {
		log, err := g.Client.NetworkLog(g.t.Context(), g.id)
		g.Check(err)
		return slices.ContainsFunc(log, func(e api.NetworkLogEntry) bool {
			return e.Verdict == "deny" && e.Reason == reason && strings.Contains(e.Rule, rule)
		})
	})
}

func (w *world) untouched(origins ...*origin) {
	w.t.Helper()
	for _, o := range origins {
		if n := o.accepted.Load(); n > 0 {
			w.t.Errorf("%s has had %d connections, and read %q", o.at, n, o.received())
		}
	}
}

func (w *world) awaitNoneOpen(o *origin) {
	w.t.Helper()
	w.Eventually(o.at+" has no connection", func() bool { return o.open.Load() == 0 })
}
