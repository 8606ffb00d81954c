package control

import (
	"context"
	"fmt"
	"net/rpc"
	"sync"

	"github.com/rouse-vm/rouse/egress/policy"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// Holder wakes a sandbox, and keeps it active until release is called. It must
// return only once the NIC is attached, and soon after ctx ends.
type Holder func(ctx context.Context, id string) (release func(), err error)

// Client is one session with the daemon, and is safe for concurrent use. Calls
// that overlap may take effect in any order. A new session ends the one before.
type Client struct {
	rpc  *rpc.Client
	done chan struct{}
}

// Dial starts a session with the daemon that listens at path.
func Dial(ctx context.Context, path string, hold Holder) (*Client, error) {
	conn, err := unixsock.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	c := &Client{rpc: rpc.NewClient(conn), done: make(chan struct{})}
	if _, err := call[None](ctx, c, "Hello", Version); err != nil {
		c.rpc.Close()
		return nil, err
	}
	go c.serveAsks(hold)
	return c, nil
}

// Done is closed when the session has ended and all its holds are released.
func (c *Client) Done() <-chan struct{} { return c.done }

// Close ends the session. The daemon keeps its sandboxes, and closes the
// connections between them.
func (c *Client) Close() {
	c.rpc.Close()
	<-c.done
}

// Replace puts each of all, and removes every other sandbox. It passes over a
// NIC that cannot be attached, since its VMM may have ended.
func (c *Client) Replace(ctx context.Context, all []Sandbox) error {
	_, err := call[None](ctx, c, "Replace", all)
	return err
}

// Put adds or changes a sandbox. When it returns, the connections from and to
// the sandbox that are no longer allowed are closed.
func (c *Client) Put(ctx context.Context, sandbox Sandbox) error {
	_, err := call[None](ctx, c, "Put", sandbox)
	return err
}

// Remove forgets a sandbox, if it is known, and closes its NIC and connections.
func (c *Client) Remove(ctx context.Context, id string) error {
	_, err := call[None](ctx, c, "Remove", id)
	return err
}

// Attach connects a sandbox to the VMM that listens at the path nic, unless it
// already is. Call it at every wake.
func (c *Client) Attach(ctx context.Context, id, nic string) error {
	_, err := call[None](ctx, c, "Attach", Attachment{id, nic})
	return err
}

// Park closes a paused sandbox's connections and frees their memory. The NIC
// stays attached until its VMM ends, which has the same effect.
func (c *Client) Park(ctx context.Context, id string) error {
	_, err := call[None](ctx, c, "Park", id)
	return err
}

// Log returns a sandbox's recent verdicts, oldest first.
func (c *Client) Log(ctx context.Context, id string) ([]Entry, error) {
	return call[[]Entry](ctx, c, "Log", id)
}

// Check returns the verdict that a flow would get. Nothing is sent or logged.
func (c *Client) Check(ctx context.Context, id string, flow policy.Flow) (policy.Verdict, error) {
	return call[policy.Verdict](ctx, c, "Check", Question{id, flow})
}

// Stats returns the daemon's counters.
func (c *Client) Stats(ctx context.Context) (Stats, error) {
	return call[Stats](ctx, c, "Stats", None(false))
}

func call[Result, Argument any](ctx context.Context, c *Client, method string, argument Argument) (Result, error) {
	var result, zero Result
	// The write blocks too, if the daemon has stopped reading.
	done := make(chan error, 1)
	go func() { done <- c.rpc.Call(Service+"."+method, argument, &result) }()
	select {
	case err := <-done:
		if err != nil {
			return zero, fmt.Errorf("egress daemon: %w", err)
		}
		return result, nil
	case <-ctx.Done():
		return zero, fmt.Errorf("egress daemon: %w", context.Cause(ctx))
	}
}

func (c *Client) serveAsks(hold Holder) {
	var holders sync.WaitGroup
	session, end := context.WithCancel(context.Background())
	defer func() {
		c.rpc.Close()
		end()
		holders.Wait()
		close(c.done)
	}()
	releases := map[uint64]context.CancelFunc{}
	for {
		asks, err := call[[]Ask](session, c, "Asks", None(false))
		if err != nil {
			return
		}
		for _, ask := range asks {
			if ask.ID != "" {
				held, release := context.WithCancel(session)
				releases[ask.Ticket] = release
				holders.Go(func() { c.keep(held, hold, ask) })
			} else if release, ok := releases[ask.Ticket]; ok {
				release()
				delete(releases, ask.Ticket)
			}
		}
	}
}

// keep holds a sandbox until ctx ends. A grant that is lost ends the session,
// and so needs no handling here.
func (c *Client) keep(ctx context.Context, hold Holder, ask Ask) {
	release, err := hold(ctx, ask.ID)
	if err != nil {
		_, _ = call[None](ctx, c, "Grant", Grant{ask.Ticket, err.Error()})
		return
	}
	defer release()
	_, _ = call[None](ctx, c, "Grant", Grant{Ticket: ask.Ticket})
	<-ctx.Done()
}
