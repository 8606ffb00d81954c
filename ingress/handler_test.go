package ingress

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/guesttest"
)

func TestRefusedRequestsAreNeverAdmitted(t *testing.T) {
	r := newRig(t, hello)
	for _, c := range []struct {
		host, field string
		code        api.Code
		detail      string
	}{
		{"example.com", "A: b", api.CodeNotFound, "<port>-<id or name>.test"},
		{"80-nobody.test", "A: b", api.CodeNotFound, "no such sandbox"},
		{"99-my-box.test", "A: b", api.CodeNotFound, "port 99"},
		{"80-gone.test", "A: b", api.CodeRemoved, "removed"},
		{privateHost, "A: b", api.CodeUnauthorized, "Rouse-Token"},
		{privateHost, "Rouse-Token: ", api.CodeUnauthorized, "Rouse-Token"},
		{privateHost, "Rouse-Token: " + token + "x", api.CodeUnauthorized, "not valid"},
		{privateHost, "Authorization: Bearer " + token, api.CodeUnauthorized, "Rouse-Token"},
	} {
		r.get(c.host, "/", c.field).wantProblem(c.code, c.detail)
	}
	r.send("GET p:g/a HTTP/1.1\nHost: "+publicHost+"\n\n").head().wantProblem(api.CodeInvalid, "target")
	r.send("CONNECT "+publicHost+":80 HTTP/1.1\nHost: "+publicHost+"\n\n").head().wantProblem(api.CodeInvalid, "method")
	short := r.send("POST / HTTP/1.1\nHost: " + publicHost + "\nContent-Length: 10\n\nabc")
	check(t, short.CloseWrite())
	if response, err := http.ReadResponse(short.reader, nil); err == nil { //nolint:bodyclose // The connection is closed.
		reply{response, t}.wantProblem(api.CodeInvalid, "body")
	}
	if n := r.admitted.Load(); n != 0 {
		t.Errorf("%d were admitted", n)
	}
}

func TestTheTokenOpensAPrivatePort(t *testing.T) {
	r := newRig(t, hello)
	r.get(privateHost, "/", "rouse-token: "+token).want(200, "hello")
	r.get("81-ID1.Test.:8080", "/", "Rouse-Token: "+token).want(200, "hello")
}

func TestTheBackendsRefusalReachesTheCaller(t *testing.T) {
	r := newRig(t, hello)
	for code, retry := range map[api.Code]bool{
		api.CodeWorkspaceFull: true, api.CodeParked: true, api.CodeTooManyHeld: true, api.CodeTimeout: true,
		api.CodeSecretsStale: false, api.CodeBootFailed: false,
	} {
		r.locked(func() { r.refusal = api.Errorf(code, "the cause") })
		got := r.get(publicHost, "/")
		got.wantProblem(code, "the cause")
		if (got.Header.Get("Retry-After") != "") != retry {
			t.Errorf("%s has Retry-After %q", code, got.Header.Get("Retry-After"))
		}
	}
	r.locked(func() { r.refusal = errors.New("open /private/path") })
	if got := r.get(publicHost, "/"); got.StatusCode != http.StatusInternalServerError || strings.Contains(got.text(), "private") {
		t.Errorf("an internal error gave %d, or its text", got.StatusCode)
	}
}

func TestOnlyANoWakePortForbidsAWake(t *testing.T) {
	r := newRig(t, hello)
	for host, want := range map[string]bool{publicHost: true, noWakeHost: false} {
		r.get(host, "/").want(200, "hello")
		r.locked(func() {
			if r.mayWake != want {
				t.Errorf("%s: wake is %v", host, r.mayWake)
			}
		})
	}
}

func TestOnlyTheRouterReportsAWake(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Rouse-Wake", "forged")
		w.Header().Set("Server-Timing", "db;dur=3")
	})
	if got := r.get(publicHost, "/").Header; got["Rouse-Wake"] != nil {
		t.Errorf("with no wake: %v", got)
	}
	r.locked(func() { r.woke = api.DepthWarm })
	got := r.get(publicHost, "/").Header
	if strings.Join(got["Rouse-Wake"], "|") != "warm" || strings.Join(got["Server-Timing"], "|") != "wake;dur=12.5|db;dur=3" {
		t.Errorf("after a wake: %v", got)
	}
}

func TestAPortThatNeverListensIsNamed(t *testing.T) {
	newRig(t, hello).get(deafHost, "/").wantProblem(api.CodePortNotListening, "port 84")
}

func TestARequestThatWasNotYetSentIsHeldAgain(t *testing.T) {
	r := newRig(t, hello)
	ended, end := guesttest.Pipe(r.agent)
	end()
	var live *guest.Client
	r.locked(func() { live, r.guest = r.guest, ended })
	r.get(publicHost, "/").wantProblem(api.CodeGuestError, "cannot connect to port 80")
	if n := r.admitted.Swap(0); n != maxAdmissions {
		t.Errorf("admitted %d times", n)
	}

	r.locked(func() { r.next = live })
	r.get(publicHost, "/").want(200, "hello")
	if n := r.admitted.Load(); n != 2 {
		t.Errorf("admitted %d times", n)
	}
}

func TestARequestThatAParkCutsIsNotSentAgain(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int32
			r := newRig(t, func(_ http.ResponseWriter, r *http.Request) { runs.Add(1); <-r.Context().Done() })
			client := r.send("GET / HTTP/1.1\nHost: " + host + "\n\n")
			r.await("the app has the request", func() bool { return runs.Load() == 1 })
			r.restart()
			client.head().wantProblem(api.CodeGuestError, "not sent again")
			if runs.Load() != 1 || r.admitted.Load() != 1 {
				t.Errorf("it ran %d times, and was admitted %d times", runs.Load(), r.admitted.Load())
			}
		})
	}
}

func TestTheAppLearnsThatTheCallerHasGone(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			var started, ended atomic.Bool
			r := newRig(t, func(_ http.ResponseWriter, r *http.Request) {
				started.Store(true)
				<-r.Context().Done()
				ended.Store(true)
			})
			client := r.send("GET / HTTP/1.1\nHost: " + host + "\n\n")
			r.await("the app has the request", started.Load)
			check(t, client.Close())
			r.await("the app gives up", ended.Load)
		})
	}
}
