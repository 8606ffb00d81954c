package qmp

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// answering returns a client whose peer reads one command, writes text and, if told to, hangs up.
func answering(t *testing.T, text string, hangUp bool) *Client {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	ours, peer := os.NewFile(uintptr(fds[0]), ""), os.NewFile(uintptr(fds[1]), "")
	conn, err := net.FileConn(ours)
	if err := errors.Join(err, ours.Close()); err != nil {
		t.Fatal(err)
	}
	go func() {
		_, _ = peer.Read(make([]byte, 1024))
		_, _ = peer.WriteString(text)
		if hangUp {
			_ = peer.Close()
		}
	}()
	c := New(conn.(*net.UnixConn))
	t.Cleanup(func() {
		c.Close()
		_ = peer.Close()
	})
	return c
}

func TestACommandGetsItsOwnReplyAmongEvents(t *testing.T) {
	c := answering(t, `{"QMP":{}}`+"\n"+`{"event":"SHUTDOWN"}`+"\n"+`{"id":7,"return":{}}`+"\n"+`{"id":1,"error":{"desc":"no"}}`+"\n", false)
	if refusal, ok := errors.AsType[*Error](c.Ping(t.Context())); !ok || refusal.Description != "no" {
		t.Errorf("got %v", refusal)
	}
	<-c.Halted()
}

func TestARefusedStateIsToldFromAVMMThatDied(t *testing.T) {
	const accepted = `{"id":1,"return":{}}` + "\n"
	if err := answering(t, accepted+`{"event":"MIGRATION","data":{"status":"failed"}}`+"\n", true).Load(t.Context(), 3); !errors.Is(err, ErrMigrationFailed) {
		t.Errorf("a refusal gave %v", err)
	}
	if err := answering(t, accepted, true).Load(t.Context(), 3); err == nil || errors.Is(err, ErrMigrationFailed) {
		t.Errorf("a hang-up gave %v", err)
	}
}

func TestASilentOrEndlessVMMIsGivenUpOn(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if answering(t, "", false).Ping(ctx) == nil {
		t.Error("silence was an answer")
	}
	if err := answering(t, strings.Repeat(" ", 2*maxLine), false).Ping(t.Context()); err == nil {
		t.Error("an endless line was an answer")
	}
}

func FuzzReplies(f *testing.F) {
	f.Add(`{"id":1,"return":"aGk="}` + "\n")
	f.Add(`{"event":"SHUTDOWN"}` + "\n" + `{"event":"SHUTDOWN","data":3}` + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := answering(t, text, true).ReadRing(t.Context(), "console", 10); err == nil && len(got) > len(text) {
			t.Errorf("read %q from %q", got, text)
		}
	})
}
