package tunnel

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/ingress"
)

// firstBytesWait is how long a dial waits for the client's first bytes. A server that
// speaks first is that much later.
const firstBytesWait = time.Millisecond

// connectAhead is connect without the wait for the guest, which gets the dial and the
// client's first bytes together. A failure to connect is the error of the first Read.
func (s *Service) connectAhead(ctx context.Context, id string, port uint16) (*inner, error) {
	release, err := s.reserve(id)
	if err != nil {
		return nil, err
	}
	stream, lease, await, err := ingress.ConnectAhead(ctx, s.backend, id, port, s.portWait)
	if err != nil {
		release()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	c := s.newInner(stream, lease, release)
	c.connected = sync.OnceValue(func() error {
		defer time.AfterFunc(firstBytesWait, stream.Flush).Stop()
		err := await()
		s.count(kindForward, err)
		return err
	})
	return c, nil
}
