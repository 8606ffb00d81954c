package ingress

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestANoWakePathIsNeverAdmitted(t *testing.T) {
	paths := []string{"/healthz", "/robots.txt", "/probe/*", "/a%3Ab"}
	r := newAccessRig(t, hello, api.Port{Port: 80, Public: true, NoWakePaths: paths}, api.Port{Port: 81, NoWakePaths: paths})
	r.get(publicHost, "/healthz").want(200, "hello")

	r.locked(func() { r.status = api.StatusParked })
	for _, path := range []string{"/healthz?full=1", "/%68ealthz", "/probe/", "/probe/a/b", "/a:b"} {
		got := r.get(publicHost, path)
		if got.want(200, "PARKED\n"); got.Header.Get(StatusHeader) != "PARKED" {
			t.Errorf("%s: %v", path, got.Header)
		}
	}
	r.get(publicHost, "/robots.txt").want(200, "User-agent: *\nDisallow: /\n")
	r.get(privateHost, "/healthz").wantProblem(api.CodeUnauthorized, "private")
	r.locked(func() { r.status = api.StatusFailed })
	r.get(publicHost, "/healthz").wantProblem(api.CodeUnavailable, "FAILED")
	r.wantNoAdmission()

	for _, line := range []string{"POST /healthz", "GET /healthz/", "GET /HEALTHZ", "GET /probe"} {
		r.send(line+" HTTP/1.1\nHost: "+publicHost+"\n\n").head().want(200, "hello")
		if r.admitted.Swap(0) != 1 {
			t.Errorf("%s was not admitted", line)
		}
	}
}

func TestANoWakeRequestThatAParkOvertakesIsAnsweredByTheRouter(t *testing.T) {
	var started atomic.Bool
	r := newAccessRig(t, func(_ http.ResponseWriter, r *http.Request) { started.Store(true); <-r.Context().Done() },
		api.Port{Port: 80, Public: true, NoWakePaths: []string{"/healthz"}})
	client := r.send("GET /healthz HTTP/1.1\nHost: " + publicHost + "\n\n")
	r.await("the app has it", started.Load)
	r.locked(func() { r.status = api.StatusParked })
	r.restart()
	client.head().want(200, "PARKED\n")
}

// warming is an app that is ready when it is told to be.
type warming struct {
	ready         atomic.Bool
	probes, early atomic.Int32
}

func (a *warming) serve(w http.ResponseWriter, r *http.Request) {
	switch isProbe := r.RequestURI == "/ready?deep=1" && r.Host == "localhost"; {
	case isProbe:
		if a.probes.Add(1); !a.ready.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	case !a.ready.Load():
		a.early.Add(1)
	default:
		hello(w, r)
	}
}

func newWarmingRig(t *testing.T) (*accessRig, *warming) {
	t.Helper()
	app := new(warming)
	return newAccessRig(t, app.serve,
		api.Port{Port: 80, Public: true, ReadyPath: "/ready?deep=1", Host: "localhost"},
		api.Port{Port: 82, Public: true, ReadyPath: "/ready?deep=1", Host: "localhost", H2C: true},
		api.Port{Port: 84, Public: true, ReadyPath: "/ready"}), app
}

func TestRequestsWaitForTheReadinessPathOnceInEachRun(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r, app := newWarmingRig(t)
			var clients []*wire
			for range 10 {
				clients = append(clients, r.send("GET / HTTP/1.1\nHost: "+host+"\n\n"))
			}
			r.await("it has been probed", func() bool { return app.probes.Load() >= 3 && r.inFlight.Load() == 10 })
			// Neither a caller's leaving nor a park ends the others' wait.
			check(t, clients[0].Close())
			r.restart()
			r.await("they are held again", func() bool { return r.admitted.Load() >= 19 })
			app.ready.Store(true)
			for _, client := range clients[1:] {
				client.head().want(200, "hello")
			}
			app.probes.Store(0)
			r.get(host, "/").want(200, "hello")
			r.restart()
			r.get(host, "/").want(200, "hello")
			if app.probes.Load() != 1 || app.early.Load() != 0 {
				t.Errorf("%d probes for one wake, and %d requests came early", app.probes.Load(), app.early.Load())
			}
		})
	}
}

func TestAnAppThatIsNeverReadyGivesItsLastStatusAndAnotherChance(t *testing.T) {
	r, app := newWarmingRig(t)
	r.handler.readiness.limit = 50 * time.Millisecond
	r.get(publicHost, "/").wantProblem(api.CodePortNotReady, "GET /ready?deep=1 gave 503")
	r.get(deafHost, "/").wantProblem(api.CodePortNotListening, "port 84")
	app.ready.Store(true)
	r.get(publicHost, "/").want(200, "hello")
}

func TestTheHostRewriteLeavesOtherSitesOriginsForTheAppToRefuse(t *testing.T) {
	r := newAccessRig(t, recite, api.Port{Port: 80, Public: true, Host: "localhost:3000"}, api.Port{Port: 82, Public: true, H2C: true, Host: "localhost:3000"})
	for _, host := range bothProtocols {
		got := r.get(host, "/", "Origin: http://"+host, "Referer: https://"+host+"/a?b").text() +
			r.get(host, "/", "Origin: http://"+host+".elsewhere.test").text()
		for _, want := range []string{
			"\nHost: localhost:3000", "X-Forwarded-Host: " + host, "Origin: http://localhost:3000",
			"Referer: http://localhost:3000/a?b", "Origin: http://" + host + ".elsewhere.test",
		} {
			if !strings.Contains(got, want+"\r\n") {
				t.Errorf("the app did not get %q:\n%s", want, got)
			}
		}
	}
}

func TestARedirectToTheRewrittenHostLeadsBackToThePort(t *testing.T) {
	r := newAccessRig(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.Header.Get("To"))
		w.WriteHeader(http.StatusFound)
	}, api.Port{Port: 80, Public: true, Host: "localhost"})
	for to, want := range map[string]string{
		"http://localhost/a?b": "http://" + publicHost + "/a?b", "http://localhost:80": "http://" + publicHost,
		"http://localhost:9000/": "http://localhost:9000/", "/a?to=http://localhost": "/a?to=http://localhost",
	} {
		if got := r.get(publicHost, "/", "To: "+to).Header.Get("Location"); got != want {
			t.Errorf("%s became %s", to, got)
		}
	}
}

func TestBrowsersGetAPageAndProgramsGetJSON(t *testing.T) {
	r := newAccessRig(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "unused") })
	r.locked(func() { r.refusal = api.Errorf(api.CodeWorkspaceFull, "<script>x</script> `rouse <b>`") })
	for _, accept := range []string{"*/*", "application/json, text/html", "text/event-stream"} {
		r.get(publicHost, "/", "Accept: "+accept).wantProblem(api.CodeWorkspaceFull, "<script>")
	}
	got := r.get(publicHost, "/", asBrowser)
	text := got.text()
	if got.StatusCode != http.StatusServiceUnavailable || got.Header.Get("Retry-After") == "" || !strings.HasPrefix(got.Header.Get("Content-Type"), "text/html") ||
		strings.Contains(text, "<script>") || !strings.Contains(text, "<code>rouse &lt;b&gt;</code>") || !strings.Contains(text, "workspaceFull") {
		t.Errorf("got %d %v %s", got.StatusCode, got.Header, text)
	}
}
