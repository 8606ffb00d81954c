package protocol

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/rouse-vm/rouse/guest/channel"
)

// FuzzCallAtOnce checks that such a call takes its request, and no byte that follows it.
func FuzzCallAtOnce(f *testing.F) {
	f.Add([]byte{6, 0, 0, 0, 80, 0, 0, 0, 0, 0, 'G', 'E', 'T'})
	f.Add([]byte{255, 255, 255, 255, 80})
	f.Add([]byte{6})
	f.Fuzz(func(t *testing.T, input []byte) {
		input = input[:min(len(input), 1<<10)]
		var server Server
		HandleAtOnce(&server, CallDial, func(_ Dial, stream *channel.Stream) error {
			rest, _ := stream.Peek()
			_, _ = stream.Write(rest)
			return stream.Close()
		})
		hostEnd, guestEnd := net.Pipe()
		var served sync.WaitGroup
		defer served.Wait()
		served.Go(func() { _ = server.Serve(guestEnd) })
		host := channel.Connect(hostEnd, true)
		defer host.Close()
		stream, err := host.Open(t.Context(), append([]byte{byte(CallDial)}, input...))
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(stream)

		plain := bytes.NewBuffer(input)
		wantErr := Receive(plain, new(Dial))
		if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, plain.Bytes()) {
			t.Errorf("got %q and %v, want %q and %v", got, err, plain.Bytes(), wantErr)
		}
	})
}
