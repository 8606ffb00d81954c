package keeper

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// answering returns a sentry that says a text, whatever it is asked.
func answering(t *testing.T, text string) *sentry {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "keeper"), os.NewFile(uintptr(fds[1]), "sentry")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(conn.Close(), theirs.Close()) })
	go func() { _, _ = io.WriteString(theirs, text) }()
	unixConn, _ := conn.(*net.UnixConn)
	return &sentry{conn: unixConn}
}

func TestASentrysAnswerIsReadOnlyUpToALimit(t *testing.T) {
	padded := func(size int) string { return `{"success":true,"result":"` + strings.Repeat("x", size) + `"}` }
	if err := call(answering(t, padded(maxSentryAnswer/2)), "Pause", struct{}{}); err != nil {
		t.Errorf("an answer within the limit gave %v", err)
	}
	if err := call(answering(t, padded(maxSentryAnswer)), "Pause", struct{}{}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an answer past the limit gave %v", err)
	}
}
