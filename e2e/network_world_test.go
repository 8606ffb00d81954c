package e2e

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

// upstreamDNS is the resolver at testbed.Upstream, which every test server asks.
type upstreamDNS struct {
	mu      sync.Mutex
	answers map[string][][]dns.RR // by name: one for each query in turn, and the last for good
	asked   []string
}

var theUpstream = sync.OnceValues(func() (*upstreamDNS, error) {
	host, err := netns.NewHost()
	if err == nil {
		err = host.Add(netip.MustParseAddrPort(testbed.Upstream).Addr())
	}
	if err != nil {
		return nil, err
	}
	udp, udpErr := host.ListenPacket(testbed.Upstream)
	tcp, tcpErr := host.Listen(testbed.Upstream)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		return nil, err
	}
	u := &upstreamDNS{answers: map[string][][]dns.RR{}}
	go func() { _ = dns.ActivateAndServe(nil, udp, u) }()
	go func() { _ = dns.ActivateAndServe(tcp, nil, u) }()
	return u, nil
})

func (u *upstreamDNS) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	name := strings.ToLower(question.Name)
	u.mu.Lock()
	u.asked = append(u.asked, name)
	if turns := u.answers[name]; len(turns) == 0 {
		reply.Rcode = dns.RcodeNameError
	} else {
		reply.Answer = slices.DeleteFunc(slices.Clone(turns[0]), func(record dns.RR) bool {
			return record.Header().Rrtype != question.Qtype && record.Header().Rrtype != dns.TypeCNAME
		})
		if len(turns) > 1 {
			u.answers[name] = turns[1:]
		}
	}
	u.mu.Unlock()
	if _, overUDP := w.LocalAddr().(*net.UDPAddr); overUDP {
		size := dns.MinMsgSize
		if options := query.IsEdns0(); options != nil {
			size = int(options.UDPSize())
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply)
}

// world is one test's internet: a host for its origins, and a zone of its own.
type world struct {
	*testbed.T
	t        *testing.T
	host     *netns.Host
	upstream *upstreamDNS
	zone     string
}

func newWorld(t *testing.T, s *testbed.T) *world {
	t.Helper()
	upstream, err := theUpstream()
	s.Check(err)
	return &world{s, t, netns.HostFor(t), upstream, "z" + strings.ToLower(rand.Text()[:8]) + ".test"}
}

// sharedWorld is newWorld for a parallel test on the shared server.
func sharedWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return newWorld(t, testbed.Shared(t))
}

func (w *world) name(label string) string { return label + "." + w.zone }

func (w *world) address() netip.Addr {
	w.t.Helper()
	address, err := w.host.NewAddress()
	w.Check(err)
	return address
}

// answer queues the upstream's answer for a name, as lines of a zone file.
func (w *world) answer(name string, lines ...string) {
	w.t.Helper()
	var records []dns.RR
	for _, line := range lines {
		record, err := dns.NewRR(line)
		w.Check(err)
		records = append(records, record)
	}
	w.upstream.mu.Lock()
	defer w.upstream.mu.Unlock()
	w.upstream.answers[name+"."] = append(w.upstream.answers[name+"."], records)
}

// publish gives a new name of the zone an address.
func (w *world) publish(label string, address netip.Addr) string {
	w.t.Helper()
	name := w.name(label)
	w.answer(name, name+". 300 A "+address.String())
	return name
}

// timesAsked counts the queries for a name that reached the upstream.
func (w *world) timesAsked(name string) (count int) {
	w.upstream.mu.Lock()
	defer w.upstream.mu.Unlock()
	for _, asked := range w.upstream.asked {
		if asked == name+"." {
			count++
		}
	}
	return count
}

// origin is a TCP server that counts its connections and keeps what it reads.
type origin struct {
	net.Listener
	// at is its address and port.
	at             string
	accepted, open atomic.Int64

	mu   sync.Mutex
	seen []byte
}

func (w *world) listen(address netip.Addr, port uint16) *origin {
	w.t.Helper()
	o := &origin{at: netip.AddrPortFrom(address, port).String()}
	var err error
	o.Listener, err = w.host.Listen(o.at)
	w.Check(err)
	w.t.Cleanup(func() { _ = o.Close() })
	return o
}

func (o *origin) Accept() (net.Conn, error) {
	conn, err := o.Listener.Accept()
	if err != nil {
		return nil, err
	}
	o.accepted.Add(1)
	o.open.Add(1)
	return &originConn{Conn: conn, origin: o}, nil
}

func (o *origin) received() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.seen)
}

type originConn struct {
	net.Conn
	origin *origin
	closed atomic.Bool
}

func (c *originConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.origin.mu.Lock()
	defer c.origin.mu.Unlock()
	c.origin.seen = append(c.origin.seen, buffer[:n]...)
	return n, err
}

func (c *originConn) Close() error {
	if !c.closed.Swap(true) {
		c.origin.open.Add(-1)
	}
	return c.Conn.Close()
}

// serve runs a server that has each connection until it returns.
func (w *world) serve(address netip.Addr, port uint16, handle func(net.Conn)) *origin {
	w.t.Helper()
	o := w.listen(address, port)
	go func() {
		for conn, err := o.Accept(); err == nil; conn, err = o.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return o
}

func (w *world) serveEcho(address netip.Addr, port uint16) *origin {
	w.t.Helper()
	return w.serve(address, port, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
}

// serveWeb answers on port 80 with "served HOST/PATH\n".
func (w *world) serveWeb(address netip.Addr) *origin {
	w.t.Helper()
	o := w.listen(address, 80)
	go func() {
		_ = http.Serve(o, http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(reply, "served "+r.Host+r.URL.Path+"\n")
		}))
	}()
	return o
}

// serveUDPEcho returns where it listens, and its count of datagrams.
func (w *world) serveUDPEcho(address netip.Addr, port uint16) (at string, datagrams *atomic.Int64) {
	w.t.Helper()
	at, datagrams = netip.AddrPortFrom(address, port).String(), new(atomic.Int64)
	conn, err := w.host.ListenPacket(at)
	w.Check(err)
	w.t.Cleanup(func() { _ = conn.Close() })
	go func() {
		buffer := make([]byte, 64<<10)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			datagrams.Add(1)
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return at, datagrams
}
