package ingress

import (
	"bufio"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// relayed is a rig whose front is a Relay, with its router behind a Gateway.
type relayed struct {
	*rig
	relay *Relay
	node  *httptest.Server
	links atomic.Int32
}

func (r *rig) behindRelay(start func(*httptest.Server)) *relayed {
	r.t.Helper()
	rr := &relayed{rig: r, node: httptest.NewUnstartedServer(&Gateway{Router: r.handler, RouterServes: r.handler.Serves, RelayToken: "relay"})}
	rr.node.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			rr.links.Add(1)
		}
	}
	start(rr.node)
	r.t.Cleanup(func() { rr.node.CloseClientConnections(); rr.node.Close() })
	config := RelayConfig{Node: &url.URL{Scheme: "http", Host: rr.node.Listener.Addr().String()}, Token: "relay", Logger: slog.New(slog.DiscardHandler)}
	if rr.node.TLS != nil {
		config.Node.Scheme, config.Roots = "https", x509.NewCertPool()
		config.Roots.AddCert(rr.node.Certificate())
	}
	rr.relay = NewRelay(config)
	r.front.Close()
	r.front = serveBoth(rr.relay)
	return rr
}

var bothLinks = map[string]func(*httptest.Server){"plain": (*httptest.Server).Start, "TLS": (*httptest.Server).StartTLS}

func TestARelayKeepsOneLinkAndPassesTokenAndWake(t *testing.T) {
	for name, start := range bothLinks {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set(WakeHeader, "forged")
				_, _ = io.WriteString(w, r.Header.Get(RelayHeader)+r.Header.Get(TokenHeader)+r.Header.Get("X-Forwarded-Proto"))
			}).behindRelay(start)
			r.locked(func() { r.woke = api.DepthWarm })
			client := r.send("GET / HTTP/1.1\nHost: " + privateHost + "\n\n")
			client.head().wantProblem(api.CodeUnauthorized, "private")
			for range 3 {
				client.send("GET / HTTP/1.1\nHost: " + privateHost + "\nRouse-Token: " + token + "\n\n")
				got := client.head()
				if got.want(http.StatusOK, "http"); len(got.Header[WakeHeader]) != 1 || got.Header.Get(WakeHeader) != "warm" {
					t.Errorf("got %v", got.Header)
				}
			}
			if n := r.links.Load(); n != 1 {
				t.Errorf("it made %d connections", n)
			}
		})
	}
}

func TestAnUpgradeHalfClosesThroughARelay(t *testing.T) {
	for name, start := range bothLinks {
		t.Run(name, func(t *testing.T) {
			r := newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
				_, _ = http.ReadRequest(reader)
				_, _ = io.WriteString(c, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\n")
				all, _ := io.ReadAll(reader)
				_, _ = c.Write(all)
			}).behindRelay(start)
			client := r.send("GET / HTTP/1.1\nHost: " + publicHost + "\nConnection: upgrade\nUpgrade: raw\n\n")
			client.head()
			client.send("after the end")
			check(t, client.CloseWrite())
			expect(t, client.reader, "after the end")
		})
	}
}

func TestARelayNeverSendsARequestAgain(t *testing.T) {
	arrived := make(chan struct{}, 2)
	r := newRig(t, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-r.Context().Done()
	}).behindRelay((*httptest.Server).Start)
	client := r.send("GET / HTTP/1.1\nHost: " + publicHost + "\n\n")
	<-arrived
	r.node.CloseClientConnections()
	client.head().wantProblem(api.CodeGuestError, "not sent again")
	if n := r.admitted.Load(); n != 1 {
		t.Errorf("it was admitted %d times", n)
	}
}

func TestARelayWaitsForItsNodeAndSeesItsClose(t *testing.T) {
	r := newRig(t, hello).behindRelay((*httptest.Server).Start)
	r.get(publicHost, "/").want(http.StatusOK, "hello")
	r.node.Close()
	client := r.send("POST / HTTP/1.1\nHost: " + publicHost + "\nContent-Length: 1\n\na")
	r.await("the request waits", func() bool { return r.relay.pool.waiting.Load() == 1 })
	listener, err := net.Listen("tcp", r.node.Listener.Addr().String())
	check(t, err)
	r.node = &httptest.Server{Listener: listener, Config: &http.Server{Handler: r.node.Config.Handler}}
	r.node.Start()
	client.head().want(http.StatusOK, "hello")
}

func TestARelayExplainsWhatIsWrongWithItsNode(t *testing.T) {
	r := newRig(t, hello).behindRelay(func(node *httptest.Server) { node.Start(); node.Close() })
	r.relay.pool.portWait = time.Millisecond
	r.get(publicHost, "/").wantProblem(api.CodeUnavailable, "cannot reach roused")
	r.get(publicHost, "/", RelayHeader+": relay").wantProblem(api.CodeUnavailable, "already been relayed")

	r = newRig(t, hello).behindRelay((*httptest.Server).Start)
	r.relay.token = "wrong"
	r.get(publicHost, "/").wantProblem(api.CodeUnavailable, "wrong relay token")
	if known, err := r.relay.Serves(t.Context(), publicHost); known || err == nil || r.admitted.Load() != 0 {
		t.Errorf("with a wrong token: %v, %v", known, err)
	}
}

func TestARelayLearnsWhichNamesAreServedAndWakesNothing(t *testing.T) {
	r := newRig(t, hello).behindRelay((*httptest.Server).Start)
	for host, want := range map[string]bool{privateHost: true, "99-my-box.test": false, "other.example": false, publicHost + "\r\nA: b": false} {
		if got, err := r.relay.Serves(t.Context(), host); got != want || err != nil {
			t.Errorf("%q gave %v, %v", host, got, err)
		}
	}
	if r.admitted.Load() != 0 || r.links.Load() != 1 {
		t.Errorf("%d were admitted, on %d connections", r.admitted.Load(), r.links.Load())
	}
}
