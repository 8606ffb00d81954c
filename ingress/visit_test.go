package ingress

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// streams is an app that keeps every kind of stream open.
func streams(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	switch r.URL.Path {
	case "/upgrade":
		conn, buffered, _ := control.Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	case "/flood":
		for block := make([]byte, 64<<10); r.Context().Err() == nil; {
			_, _ = w.Write(block)
		}
	case "/events":
		_ = control.Flush()
		fallthrough
	default:
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
}

func (r *accessRig) echoing(host, field string) *wire {
	r.t.Helper()
	client := r.send("GET /upgrade HTTP/1.1\nHost: " + host + "\nConnection: Upgrade\nUpgrade: echo\n" + field + "\n\n")
	if got := client.head(); got.StatusCode != http.StatusSwitchingProtocols {
		r.t.Fatalf("got %d %s", got.StatusCode, got.text())
	}
	client.wantEcho()
	return client
}

func (w *wire) wantEcho() {
	w.t.Helper()
	w.send("ping")
	expect(w.t, w.reader, "ping")
}

func (w *wire) wantEnd() {
	w.t.Helper()
	if _, err := io.Copy(io.Discard, w.reader); errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatal("the stream is still open")
	}
}

func TestRevokingEndsEveryKindOfStreamWhateverTheClientDoes(t *testing.T) {
	var started atomic.Int32
	r := newAccessRig(t, func(w http.ResponseWriter, r *http.Request) { started.Add(1); streams(w, r) }, api.Port{Port: 81}, api.Port{Port: 82, H2C: true})
	made := r.issue(api.TokenSession, "id1", 0, 0)
	field := "Rouse-Token: " + made.Secret
	bystander, others := r.echoing(privateHost, "Rouse-Token: "+token), []*wire{r.echoing(privateHost, field)}
	var events []reply
	var unanswered []*wire
	for _, host := range []string{privateHost, h2cHost} {
		events = append(events, r.get(host, "/events", field))
		r.get(host, "/flood", field) // and never read
		unanswered = append(unanswered, r.send("GET /silent HTTP/1.1\nHost: "+host+"\n"+field+"\n\n"))
		others = append(others, r.send("POST /upload HTTP/1.1\nHost: "+host+"\n"+field+"\nTransfer-Encoding: chunked\n\n1\na\n"))
	}
	r.await("the app has them all", func() bool { return started.Load() == 10 })

	r.revoke(made)
	r.await("only the bystander is left", func() bool { return r.inFlight.Load() == 1 })
	for _, client := range others {
		client.wantEnd()
	}
	for _, stream := range events {
		if _, err := io.ReadAll(stream.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("a stream that was cut ended with %v", err)
		}
	}
	for _, client := range unanswered {
		client.head().wantProblem(api.CodeUnauthorized, "revoked")
	}
	bystander.wantEcho()
	check(t, bystander.Close())
}

func TestAStreamEndsWhenItsLinkExpires(t *testing.T) {
	r := newAccessRig(t, streams)
	link := r.issue(api.TokenLink, "id1", 81, 2*time.Second)
	r.echoing(privateHost, cookieField(link.Secret)).wantEnd()
	if time.Now().Before(link.ExpiresAt) {
		t.Error("it ended early")
	}
}

func TestAChangeOfPortsEndsOnlyTheStreamsThatItShutsOut(t *testing.T) {
	r := newAccessRig(t, streams, api.Port{Port: 80, Public: true, Domains: []string{"shop.example"}}, api.Port{Port: 81, Public: true})
	made := r.issue(api.TokenSession, "id1", 0, 0)
	anonymous, byDomain, neighbour := r.echoing(publicHost, "A: b"), r.echoing("Shop.Example.:8080", "A: b"), r.echoing(privateHost, "A: b")
	withToken, revoked := r.echoing(publicHost, "Rouse-Token: "+token), r.echoing(publicHost, "Rouse-Token: "+made.Secret)

	r.revoke(made)
	r.change(func(route *Route) { route.Ports[0].Domains = nil })
	byDomain.wantEnd()
	anonymous.wantEcho()
	revoked.wantEcho()
	r.get("shop.example", "/").wantProblem(api.CodeNotFound, "custom domain")

	r.change(func(route *Route) { route.Ports[0].Public = false })
	anonymous.wantEnd()
	revoked.wantEnd()
	withToken.wantEcho()

	r.change(func(route *Route) { route.Ports = route.Ports[1:] })
	withToken.wantEnd()
	neighbour.wantEcho()

	r.change(func(route *Route) { route.Gates = route.Gates.With(api.GatePreview, false) })
	neighbour.wantEnd()
	r.get(privateHost, "/").wantProblem(api.CodeFeatureOff, "rouse port-forward")
}

func TestOnlyOpenPortsAndTheirDomainsAreServed(t *testing.T) {
	r := newAccessRig(t, hello, api.Port{Port: 81, Domains: []string{"shop.example"}})
	for host, want := range map[string]bool{
		privateHost: true, "81-id1.test": true, "SHOP.example": true,
		publicHost: false, "81-gone.test": false, "81-nobody.test": false, "www.shop.example": false, "test": false, "": false,
	} {
		if r.handler.Serves(host) != want {
			t.Errorf("%q: want %v", host, want)
		}
	}
	r.get("shop.example", "/").wantProblem(api.CodeUnauthorized, "private")
	r.wantNoAdmission()
}

// BenchmarkAccess is all that a request costs before it is admitted, but for copying its header.
func BenchmarkAccess(b *testing.B) {
	r := newAccessRig(b, hello)
	for name, header := range map[string]http.Header{
		"public": {},
		"token":  {TokenHeader: {r.forPrivate(api.TokenSession).Secret}},
		"cookie": {"Cookie": {"theirs=1; " + plainCookie + "=" + r.forPrivate(api.TokenLink).Secret}, "Sec-Fetch-Site": {"same-origin"}},
	} {
		b.Run(name, func(b *testing.B) {
			called := &http.Request{Host: privateHost, RequestURI: "/", Header: header}
			if name == "public" {
				called.Host = publicHost
			}
			b.ReportAllocs()
			for b.Loop() {
				v := &visit{called: called, backend: r}
				v.target, _ = r.handler.route(called.Host)
				if err := r.handler.authorise(v, called); err != nil {
					b.Fatal(err)
				}
				r.handler.dropCredentials(&request{Request: v.watch(), header: http.Header{"Cookie": header["Cookie"]}})
				_ = v.end()
			}
		})
	}
}
