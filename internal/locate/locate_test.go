package locate

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func publish(t *testing.T, server Server) (undo func()) {
	t.Helper()
	undo, err := Publish(server)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(undo)
	return undo
}

func TestServersAreFoundNewestFirstWhileTheyRun(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	older, newer := Server{"http://older.test", "/older/admin.token"}, Server{"http://newer.test", "/newer/admin.token"}
	endOlder, endNewer := publish(t, older), publish(t, newer)
	if got, err := Running(); err != nil || !slices.Equal(got, []Server{newer, older}) {
		t.Errorf("got %v, %v", got, err)
	}
	endOlder()
	endNewer()
	if got, err := Running(); !errors.Is(err, ErrNoServer) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheRecordOfACrashedServerIsClearedAway(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	path := filepath.Join(recordDir(), "1.json")
	if err := errors.Join(os.MkdirAll(recordDir(), 0o700), os.WriteFile(path, []byte(`{"version":1,"api":"http://gone.test"}`), 0o600)); err != nil {
		t.Fatal(err)
	}
	if got, err := Running(); !errors.Is(err, ErrNoServer) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("the record is still there")
	}
}

func TestARecordOfAnotherVersionIsRefused(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	publish(t, Server{})
	paths, _ := filepath.Glob(filepath.Join(recordDir(), "*.json"))
	if err := os.WriteFile(paths[0], []byte(`{"version":2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Running(); err == nil || !strings.Contains(err.Error(), "has version 2") {
		t.Errorf("got %v", err)
	}
}
