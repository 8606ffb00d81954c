package ingress

import (
	"bufio"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func TestARequestThatWentAheadIsSentAgainOnlyIfItWasDeclined(t *testing.T) {
	declined := &protocol.Error{Fault: protocol.FaultDeclined}
	for name, c := range map[string]struct {
		woke                 api.Depth
		answer               string
		end                  error
		status, ahead, dials int
	}{
		"answered":            {api.DepthWarm, helloResponse, nil, 200, 1, 0},
		"declined":            {api.DepthWarm, "", declined, 200, 1, 1},
		"reset":               {api.DepthWarm, "", io.ErrClosedPipe, 502, 1, 0},
		"closed":              {api.DepthWarm, "", nil, 502, 1, 0},
		"declined too late":   {api.DepthWarm, "HTTP/1.1", declined, 502, 1, 0},
		"guest not heard yet": {"", "", nil, 200, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, hello)
			r.locked(func() { r.woke = c.woke })
			var ahead atomic.Int32
			protocol.HandleAtOnce(r.agent, protocol.CallDialAhead, func(_ protocol.Dial, stream *channel.Stream) error {
				ahead.Add(1)
				if _, err := http.ReadRequest(bufio.NewReader(stream)); err != nil {
					t.Error(err)
				}
				_, _ = io.WriteString(stream, c.answer)
				if c.end != nil {
					return c.end
				}
				return stream.Close()
			})
			r.restart()
			got := r.send("POST / HTTP/1.1\nHost: " + publicHost + "\nContent-Length: 1\n\nx").head().StatusCode
			if got != c.status || int(ahead.Load()) != c.ahead || int(r.dials.Load()) != c.dials {
				t.Errorf("got %d after %d sent ahead and %d dials", got, ahead.Load(), r.dials.Load())
			}
		})
	}
}
