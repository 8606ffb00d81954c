package guest

import (
	"context"
	"errors"
	"io"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// maxReport bounds the message that is a protocol.Report.
const maxReport = 4 << 10

var errBadReport = errors.New("the sandbox sent a malformed report of its processes")

// News is the state and new output of one process.
type News struct {
	protocol.Report
	Output []byte
}

// AwaitNews waits until a process has written or changed since the last Pull.
func (c *Client) AwaitNews(ctx context.Context) error { return c.ask(ctx, protocol.CallAwaitNews) }

// Pull returns the guest's boot, and the news for each cursor in their order.
func (c *Client) Pull(ctx context.Context, pull protocol.Pull) (boot uint64, news []News, err error) {
	stream, pulled, err := Open[protocol.Pull, protocol.Pulled](ctx, c, protocol.CallPull, pull)
	if err != nil {
		return 0, nil, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Abort(nil) })()
	news = make([]News, len(pull.Cursors))
	for i := range news {
		if err := news[i].read(stream); err != nil {
			return 0, nil, errors.Join(ctx.Err(), err)
		}
	}
	return pulled.Boot, news, nil
}

func (n *News) read(r io.Reader) error {
	if err := protocol.Receive(io.LimitReader(r, maxReport), &n.Report); err != nil {
		return err
	}
	if n.Length > protocol.MaxBacklog || n.State.Phase > protocol.PhaseExited {
		return errBadReport
	}
	n.Output = make([]byte, n.Length)
	_, err := io.ReadFull(r, n.Output)
	return err
}
