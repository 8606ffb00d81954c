package ingress

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestAnAppThatSaysNothingIsGivenUpOn(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
			r.handler.pools.answerWait = 50 * time.Millisecond
			r.get(host, "/").wantProblem(api.CodeTimeout, "did not begin an answer")

			// Nor does it read, so the upload stalls.
			client := r.send("POST / HTTP/1.1\nHost: " + host + "\nContent-Length: 1000000000\n\n")
			go func() { _, _ = io.Copy(client, strings.NewReader(strings.Repeat("a", 64<<20))) }()
			r.await("the sandbox may park", func() bool { return r.admitted.Load() == 2 && r.inFlight.Load() == 0 })
		})
	}
}

func TestOnlyTheAppsOwnSilenceBeforeItsHeadCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain := &request{Request: &http.Request{}}
		s := newSilence(plain, time.Minute, func() { t.Error("it gave up") })
		for range 3 {
			time.Sleep(59 * time.Second)
			s.pause()
			time.Sleep(time.Hour)
			s.restart()
		}
		check(t, s.end(nil))
		s.restart()
		time.Sleep(time.Hour)

		call := &request{Request: &http.Request{Header: http.Header{"Content-Type": {"application/grpc+proto"}}}}
		s = newSilence(call, time.Minute, func() { t.Error("it gave up on a gRPC call") })
		time.Sleep(time.Hour)
		check(t, s.end(nil))
	})
}
