package e2e

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func seededBytes(size api.Size) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{}), int64(size))
}

// interlude does something in the middle of a stream.
type interlude func()

func (i interlude) Read([]byte) (int, error) {
	i()
	return 0, io.EOF
}

func TestALargeFileCrossesASmallGuestWithoutAPark(t *testing.T) { copyLargeFile(t, 48*api.MiB) }

func copyLargeFile(t *testing.T, size api.Size) {
	t.Helper()
	s := testbed.Shared(t)
	sb := s.Create(testbed.App()).ID
	const idle = 2 * time.Second
	// Each transfer sets the TTL once it is under way, and then outlasts it.
	setIdleTTL := func(ttl time.Duration) {
		if _, err := s.Client.Update(t.Context(), sb, api.UpdateRequest{IdleTTL: new(api.Duration(ttl))}); err != nil {
			t.Error(err)
		}
	}
	dawdle := interlude(func() {
		setIdleTTL(idle)
		time.Sleep(2 * idle)
	})
	stayedAwake := interlude(func() {
		setIdleTTL(0)
		if sandbox, err := s.Client.Get(t.Context(), sb); err != nil || sandbox.Status != api.StatusRunning || sandbox.LastWake != "" {
			t.Errorf("the sandbox is %s, and last woke %q: %v", sandbox.Status, sandbox.LastWake, err)
		}
	})
	// The margin is more than pipes and sockets hold, so the transfer is open in between.
	const margin = 20 << 20
	paced := func(r io.Reader) io.Reader {
		return io.MultiReader(io.LimitReader(r, margin), dawdle, io.LimitReader(r, int64(size)-2*margin), stayedAwake, r)
	}

	sent, received := sha256.New(), sha256.New()
	if result := pipeInto(t, s, io.TeeReader(paced(seededBytes(size)), sent), "cp", "-", sb+":/large"); result.Code != 0 {
		t.Fatalf("the put: %+v", result)
	}
	get := s.Command(t.Context(), "cp", sb+":/large", "-")
	output, err := get.StdoutPipe()
	s.Check(err)
	s.Check(get.Start())
	_, err = io.Copy(received, paced(output))
	s.Check(err)
	s.Check(get.Wait())
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		t.Error("the file came back changed")
	}
}

func TestAnInterruptedCopyLeavesTheOldFile(t *testing.T) {
	s := testbed.Shared(t)
	sb := s.Create(testbed.App()).ID
	s.Run("exec", sb, "--", "sh", "-ec", "mkdir /d; echo old > /d/file; truncate -s 8G /endless")
	entries := func() int { return strings.Count(s.Run("file", "list", sb+":/d"), "\n") - 1 }

	for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
		put := s.Command(t.Context(), "cp", "-", sb+":/d/file")
		input, err := put.StdinPipe()
		s.Check(err)
		s.Check(put.Start())
		_, err = io.Copy(input, seededBytes(2*api.MiB))
		s.Check(err)
		s.Eventually("the put is under way", func() bool { return entries() == 2 })
		s.Check(put.Process.Signal(signal))
		if put.Wait() == nil {
			t.Errorf("the put succeeded after %v", signal)
		}
		s.Eventually("the temporary file is gone", func() bool { return entries() == 1 })
		wantText(t, s.Run("file", "read", sb+":/d/file"), "old\n")
	}

	dir := t.TempDir()
	s.Check(os.WriteFile(dir+"/file", []byte("old"), 0o600))
	ended := make(chan testbed.Result, 1)
	go func() { ended <- s.CLI(t.Context(), "cp", sb+":/endless", dir+"/file") }()
	s.Eventually("the get is under way", func() bool {
		local, _ := os.ReadDir(dir)
		return len(local) == 2
	})
	s.Run("exec", sb, "--", "truncate", "-s", "0", "/endless")
	if result := <-ended; result.Code != 1 || !strings.Contains(result.Stderr, "cut short") {
		t.Errorf("the get: %+v", result)
	}
	if left := surveyTree(s, dir); len(left) != 1 || left["file"] != "-rw------- old" {
		t.Errorf("the folder holds %.40q", left)
	}
}
