package agent

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// lingerTime is how long an app has to read what the host sent before it closed.
	lingerTime = 30 * time.Second
	// maxRetired is how many finished sockets are closed together.
	maxRetired = 32
)

// relay answers Dial: it joins the stream to a local port until both are done.
func (d *dialer) relay(ctx context.Context, request protocol.Dial, stream *channel.Stream) error {
	socket, err := d.dial(ctx, request)
	if err != nil {
		return err
	}
	if err := protocol.Send(stream, protocol.None{}); err != nil {
		_ = socket.file.Close()
		return err
	}

	sent, over := make(chan bool, 1), make(chan struct{})
	defer close(over)
	go func() { sent <- sendToApp(socket, stream) }()
	go func() {
		select {
		case <-stream.Done():
			_ = socket.file.SetReadDeadline(time.Unix(1, 0))
			_ = socket.file.SetWriteDeadline(time.Now().Add(lingerTime))
		case <-over:
		}
	}()

	readErr, writeErr := pump(stream, socket)
	if readErr != nil && ctx.Err() == nil {
		stream.Abort(protocol.EncodeError(readErr))
	} else if writeErr == nil {
		_ = stream.CloseWrite()
	}
	if <-sent && readErr == nil && writeErr == nil {
		d.retire(socket)
	} else {
		_ = socket.file.Close()
	}
	return nil
}

// sendToApp copies the host's bytes, and reports whether it has passed on their end.
func sendToApp(socket *rawFile, stream *channel.Stream) (ended bool) {
	readErr, writeErr := pump(socket, stream)
	_ = socket.conn.Control(func(fd uintptr) {
		if readErr != nil {
			// The app must not take a cut stream for a whole one.
			resetOnClose(int(fd))
		} else if writeErr == nil {
			_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, fd, unix.SHUT_WR, 0)
			ended = true
		}
	})
	return ended
}

// retire closes a socket that has ended both ways, so that its app cannot tell when.
// A close cannot be made raw, so they wake the runtime's monitor in batches.
func (d *dialer) retire(socket *rawFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.retired = append(d.retired, socket); len(d.retired) == maxRetired {
		for _, old := range d.retired {
			_ = old.file.Close()
		}
		d.retired = nil
	}
}

// pump copies to EOF. Its buffer grows only for a stream that fills it, so that
// many idle connections stay cheap.
func pump(dst io.Writer, src io.Reader) (readErr, writeErr error) {
	buffer := make([]byte, 4<<10)
	for {
		n, err := src.Read(buffer)
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return err, nil
		}
		if _, err := dst.Write(buffer[:n]); err != nil {
			return nil, err
		}
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 4*n)
		}
	}
}
