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

// lingerTime is how long an app has to read what the host sent before it closed.
const lingerTime = 30 * time.Second

// relay answers Dial: it joins the stream to a local port until both are done.
func (d *dialer) relay(ctx context.Context, request protocol.Dial, stream *channel.Stream) error {
	socket, err := d.dial(ctx, request)
	if err != nil {
		return err
	}
	defer socket.file.Close()
	if err := protocol.Send(stream, protocol.None{}); err != nil {
		return err
	}

	sent := make(chan struct{})
	go func() {
		defer close(sent)
		readErr, writeErr := pump(socket, stream)
		_ = socket.conn.Control(func(fd uintptr) {
			if readErr != nil {
				// The app must not take a cut stream for a whole one.
				resetOnClose(int(fd))
			} else if writeErr == nil {
				_ = unix.Shutdown(int(fd), unix.SHUT_WR)
			}
		})
	}()
	go func() {
		<-stream.Done()
		_ = socket.file.SetReadDeadline(time.Unix(1, 0))
		_ = socket.file.SetWriteDeadline(time.Now().Add(lingerTime))
	}()

	if readErr, writeErr := pump(stream, socket); readErr != nil && ctx.Err() == nil {
		stream.Abort(protocol.EncodeError(readErr))
	} else if writeErr == nil {
		_ = stream.CloseWrite()
	}
	<-sent
	return nil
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
