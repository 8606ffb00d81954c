package drivertest

import (
	"context"
	"crypto/rand"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/driver"
)

// Patience bounds every wait. It is long because guests may be emulated on a busy host.
const Patience = 2 * time.Minute

const (
	counterPort = 7000
	// counter answers each connection with the next number, which only its memory holds.
	counter = `while :; do n=$((n+1)); echo $n | nc -l -p 7000; done`
)

var gateway = netip.MustParseAddr("10.88.0.1")

// Box is a stored state that a test drives as the controller would.
type Box struct {
	controller.Machine
	Driver *driver.Driver
	// Instance is its latest run.
	Instance controller.Instance

	t *testing.T
}

// NewBox makes an empty state on an image that has BusyBox.
func NewBox(t *testing.T, d *driver.Driver, imageDigest string) *Box {
	t.Helper()
	b := (&Box{Machine: controller.Machine{ImageDigest: imageDigest, CPUs: 1, Memory: 128 << 20, NIC: true, Address: gateway}, Driver: d, t: t}).Sibling()
	b.Must(d.Create(t.Context(), b.Key, d.Runtime().Name))
	return b
}

// Sibling returns a box of the same shape whose state does not exist yet.
func (b *Box) Sibling() *Box {
	s := &Box{Machine: b.Machine, Driver: b.Driver, t: b.t}
	s.Address = b.Address.Next()
	s.Key = controller.Key(strings.ToLower(rand.Text()[:12]))
	b.t.Cleanup(func() {
		if err := s.Driver.Remove(s.Key); err != nil {
			s.t.Error(err)
		}
	})
	return s
}

// Folder is where its state is stored.
func (b *Box) Folder() driver.Folder {
	b.t.Helper()
	f, err := b.Driver.Folder(b.Key)
	b.Must(err)
	return f
}

// Must fails the test on an error.
func (b *Box) Must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// Context ends with the test, or after Patience.
func (b *Box) Context() context.Context {
	ctx, cancel := context.WithTimeout(b.t.Context(), Patience)
	b.t.Cleanup(cancel)
	return ctx
}

// Start runs the state, and fails the test unless that took the given depth.
func (b *Box) Start(want api.Depth) controller.Started {
	b.t.Helper()
	instance, started, err := b.Driver.Start(b.Context(), b.Machine)
	b.Must(err)
	b.Instance = instance
	if booted := b.Resume(); started.Depth != want || booted != (want != api.DepthCold) {
		b.t.Fatalf("started %+v with booted=%v, want %s", started, booted, want)
	}
	if want == api.DepthCold {
		b.Must(instance.Guest().Boot(b.Context()))
		b.Must(instance.Guest().Start(b.Context(), protocol.Command{Args: []string{"/bin/sh", "-c", counter}, Env: []string{"PATH=/bin:/usr/bin:/sbin"}}))
	}
	return started
}

// Resume thaws the guest, with its key as its host name, and reports whether it has booted.
func (b *Box) Resume() bool {
	b.t.Helper()
	reply, err := b.Instance.Guest().Resume(b.Context(), protocol.Identity{Hostname: string(b.Key), Address: b.Address})
	b.Must(err)
	return reply.Booted
}

// Park parks it with its memory.
func (b *Box) Park() {
	b.t.Helper()
	b.Must(b.Instance.Guest().Freeze(b.Context()))
	b.Must(b.Instance.Park(b.Context()))
}

// Shell runs a script in the guest, and returns its output, trimmed.
func (b *Box) Shell(script string) string {
	b.t.Helper()
	code, output, err := b.Instance.Guest().Run(b.Context(), []string{"/bin/sh", "-c", script}, 0)
	if err != nil || code != 0 {
		b.t.Fatalf("%s: exit %d, %v: %s", script, code, err, output)
	}
	return strings.TrimSpace(output)
}

// Expect fails the test unless a script prints want.
func (b *Box) Expect(script, want string) {
	b.t.Helper()
	if got := b.Shell(script); got != want {
		b.t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

// Count asks the guest's counter for its next number, and fails the test unless it is want.
func (b *Box) Count(want string) {
	b.t.Helper()
	conn, err := b.Instance.Guest().Dial(b.Context(), counterPort, Patience)
	b.Must(err)
	defer conn.Close()
	b.Must(conn.SetDeadline(time.Now().Add(Patience)))
	answer, err := io.ReadAll(conn)
	b.Must(err)
	if got, _, _ := strings.Cut(string(answer), "\n"); got != want {
		b.t.Fatalf("the counter is at %q, want %q", answer, want)
	}
}

// Ended waits for the instance to end by itself, and returns why.
func (b *Box) Ended() error {
	b.t.Helper()
	select {
	case <-b.Instance.Done():
	case <-b.Context().Done():
		b.t.Fatal("the instance did not end")
	}
	return b.Instance.Err()
}
