package guest

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// SetSecrets gives the guest its secrets. It comes after Boot and before Start.
func (c *Client) SetSecrets(ctx context.Context, secrets []protocol.Secret) error {
	return tell(ctx, c, protocol.CallSetSecrets, secrets)
}

// Start runs the main command, and keeps it running until it exits with 0. With
// no Args it only sets the defaults of other processes.
func (c *Client) Start(ctx context.Context, command protocol.Command) error {
	return tell(ctx, c, protocol.CallStart, command)
}

// StopAll sends the main command its stop signal and other processes SIGTERM,
// and kills all that are left after grace. Start may follow.
func (c *Client) StopAll(ctx context.Context, grace time.Duration) error {
	return tell(ctx, c, protocol.CallStopAll, protocol.StopAll{Grace: grace})
}

// NewProcessID returns an ID for an exec or a background process.
func NewProcessID() string { return "p" + strings.ToLower(rand.Text()[:9]) }

// Spawn starts a background process.
func (c *Client) Spawn(ctx context.Context, process protocol.Process) (protocol.State, error) {
	return Call[protocol.Process, protocol.State](ctx, c, protocol.CallSpawn, process)
}

// Wait waits until a background process has exited, or the main command has for good.
func (c *Client) Wait(ctx context.Context, id string) (protocol.State, error) {
	return Call[protocol.Target, protocol.State](ctx, c, protocol.CallWait, protocol.Target{ID: id})
}

// Signal signals a process and the rest of its group.
func (c *Client) Signal(ctx context.Context, id string, number int) error {
	return tell(ctx, c, protocol.CallSignal, protocol.Signal{ID: id, Number: number})
}

// maxTail is how much of a command's output Run returns.
const maxTail = 4 << 10

// Run runs a command, and returns its exit code and the end of its output. Past
// the timeout it ends the command, and the error wraps context.DeadlineExceeded.
func (c *Client) Run(ctx context.Context, args []string, timeout time.Duration) (exitCode int, outputTail string, err error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not end within %v: %w", timeout, context.DeadlineExceeded))
		defer cancel()
	}
	session, err := c.Exec(ctx, protocol.Process{Args: args})
	if err != nil {
		return 0, "", err
	}
	defer session.Close()
	var output tail
	exit, err := session.Wait(ctx, &output, &output)
	return int(exit.Code), strings.ToValidUTF8(string(output), "\uFFFD"), err
}

// tail keeps the last maxTail bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p[max(0, len(p)-maxTail):]...)
	*t = (*t)[max(0, len(*t)-maxTail):]
	return len(p), nil
}

func tell[Req any](ctx context.Context, c *Client, call protocol.Call, request Req) error {
	_, err := Call[Req, protocol.None](ctx, c, call, request)
	return err
}
