package guest_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func readFrom(ctx context.Context, client *guest.Client) error {
	content, _, err := client.ReadFile(ctx, "/file")
	if err == nil {
		defer content.Close()
		_, err = io.Copy(io.Discard, content)
	}
	return err
}

func TestAFileOfAnotherSizeThanAnnouncedIsAnError(t *testing.T) {
	for size, want := range map[int64]string{3: "more than it announced", 5: "unexpected EOF", 1 << 40: "at most 64 GiB"} {
		server := new(protocol.Server)
		protocol.HandleStream(server, protocol.CallRead, func(_ context.Context, _ protocol.Path, stream *channel.Stream) error {
			_ = protocol.Send(stream, protocol.Content{Size: size})
			_, err := stream.Write([]byte("four"))
			return err
		})
		if err := readFrom(t.Context(), guesttest.Connect(t, server)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("announced %d: got %v, want %q", size, err, want)
		}
	}
}

func TestATransferGivesUpOnASilentGuest(t *testing.T) {
	for _, replies := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server := new(protocol.Server)
			protocol.HandleStream(server, protocol.CallRead, func(ctx context.Context, _ protocol.Path, stream *channel.Stream) error {
				if replies {
					_ = protocol.Send(stream, protocol.Content{Size: -1})
				}
				<-ctx.Done()
				return nil
			})
			if err := readFrom(t.Context(), guesttest.Connect(t, server)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAListingThatDoesNotAdvanceIsAnError(t *testing.T) {
	server := new(protocol.Server)
	protocol.Handle(server, protocol.CallList, func(_ context.Context, request protocol.List) (protocol.Listing, error) {
		return protocol.Listing{Next: request.After}, nil
	})
	if _, err := guesttest.Connect(t, server).List(t.Context(), protocol.List{Path: "/", After: "a", Limit: 1}); err == nil {
		t.Error("it was accepted")
	}
}
