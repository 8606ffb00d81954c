// Package qmp is a client for the few commands of QEMU's control protocol that
// Rouse uses. A VMM may have been taken over by its guest, so its answers are
// bounded in size and time.
package qmp

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const maxLine = 1 << 20

// Error is QEMU's refusal of a command.
type Error struct {
	Description string `json:"desc"`
}

func (e *Error) Error() string { return e.Description }

// Client is a connection to one QEMU. It runs one command at a time.
type Client struct {
	conn     *net.UnixConn
	replies  chan message
	shutdown chan struct{} // closed when the guest has halted
	migrated chan error    // the outcome of a load or a whole save
	stalled  chan none     // a write has found the host's disk full
	done     chan struct{} // closed with err set
	err      error

	wanted  sync.Mutex // taken before mu
	running bool

	mu     sync.Mutex // held through a command
	lastID uint64
}

type message struct {
	ID     uint64          `json:"id"`
	Return json.RawMessage `json:"return"`
	Error  *Error          `json:"error"`
	Event  string          `json:"event"`
	Data   struct {
		Status string `json:"status"`
	} `json:"data"`
}

// New takes over conn. Call Greet before any command.
func New(conn *net.UnixConn) *Client {
	c := &Client{
		conn: conn, replies: make(chan message, 1), done: make(chan struct{}),
		shutdown: make(chan struct{}), migrated: make(chan error, 1), stalled: make(chan none, 1),
	}
	go c.retryStalls()
	go func() {
		c.err = c.readLoop(conn)
		close(c.done)
	}()
	return c
}

func (c *Client) readLoop(r io.Reader) error {
	halt := sync.OnceFunc(func() { close(c.shutdown) })
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		var m message
		if err := json.Unmarshal(lines.Bytes(), &m); err != nil {
			return fmt.Errorf("the VMM sent a malformed message: %w", err)
		}
		switch {
		case m.Event == "SHUTDOWN":
			halt()
		case m.Event == "MIGRATION" && m.Data.Status == "completed", m.Event == "JOB_STATUS_CHANGE" && m.Data.Status == "pending":
			replace(c.migrated, nil)
		case m.Event == "MIGRATION" && m.Data.Status == "failed", m.Event == "JOB_STATUS_CHANGE" && m.Data.Status == "aborting":
			replace(c.migrated, ErrMigrationFailed)
		case m.Event == "BLOCK_IO_ERROR":
			replace(c.stalled, none{})
		case m.ID != 0:
			replace(c.replies, m)
		}
	}
	return errors.Join(errors.New("the VMM closed its control socket"), lines.Err())
}

// replace sends without waiting. A value that is still there was given up on.
func replace[T any](c chan T, value T) {
	select {
	case <-c:
	default:
	}
	c <- value
}

// Halted is closed when the guest has powered off, rebooted or panicked.
func (c *Client) Halted() <-chan struct{} { return c.shutdown }

// Close closes the connection. QEMU goes on.
func (c *Client) Close() {
	_ = c.conn.Close()
	<-c.done
}

type none struct{}

func run[Reply, Arguments any](ctx context.Context, c *Client, name string, arguments Arguments, files ...*os.File) (reply Reply, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	// QEMU polls once for each byte that it reads, so requests are kept short.
	request, err := json.Marshal(struct {
		Execute   string    `json:"execute"`
		Arguments Arguments `json:"arguments,omitzero"`
		ID        uint64    `json:"id"`
	}{name, arguments, c.lastID})
	if err != nil {
		return reply, err
	}
	var rights []byte
	for _, file := range files {
		rights = append(rights, unix.UnixRights(int(file.Fd()))...)
	}
	deadline, _ := ctx.Deadline()
	_ = c.conn.SetWriteDeadline(deadline)
	if _, _, err := c.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return reply, err
	}
	for {
		select {
		case m := <-c.replies:
			if m.ID != c.lastID {
				continue
			}
			if m.Error != nil {
				return reply, m.Error
			}
			return reply, json.Unmarshal(m.Return, &reply)
		case <-c.done:
			return reply, c.err
		case <-ctx.Done():
			return reply, context.Cause(ctx)
		}
	}
}
