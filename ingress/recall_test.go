package ingress

import (
	"net/http"
	"sync/atomic"
	"testing"
)

func TestARequestThatGetsItsConnectionDuringAParkIsHeldAgain(t *testing.T) {
	for name, c := range map[string]struct {
		host                 string
		recalled, admissions int32
	}{
		"http1": {publicHost, 1, 2}, "h2c": {h2cHost, 1, 2},
		"not without end": {publicHost, 100, maxAdmissions}, "not if it cannot wake": {noWakeHost, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int32
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) { runs.Add(1); hello(w, r) })
			r.recalledUpTo.Store(c.recalled)
			r.send("POST / HTTP/1.1\nHost: "+c.host+"\nContent-Length: 1\n\nx").head().want(200, "hello")
			if r.admitted.Load() != c.admissions || runs.Load() != 1 {
				t.Errorf("it was admitted %d times, and ran %d times", r.admitted.Load(), runs.Load())
			}
		})
	}
}

func TestARequestWhoseAppGetsReadyDuringAParkIsHeldAgain(t *testing.T) {
	r, app := newWarmingRig(t)
	client := r.send("GET / HTTP/1.1\nHost: " + publicHost + "\n\n")
	r.await("it has been probed", func() bool { return app.probes.Load() >= 3 })
	r.recalledUpTo.Store(1)
	app.ready.Store(true)
	if client.head().want(200, "hello"); r.admitted.Load() != 2 {
		t.Errorf("it was admitted %d times", r.admitted.Load())
	}
}
