package ttl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAServerThatDiesIsStartedAgainAndRebuilt(t *testing.T) {
	_, client := startRedis(t)
	n := runNode(t, client, "a")
	before := n.rebuilds.Load()
	client.ShutdownNoSave(t.Context())
	await(t, "a rebuild", func() bool { return n.rebuilds.Load() > before })
	n.pass(t, 0)
}

func TestCloseEndsTheServerAndDeadlinesReportIt(t *testing.T) {
	server, client := startRedis(t)
	n := runNode(t, client, "a")
	if port := client.ConfigGet(t.Context(), "port").Val()["port"]; port != "0" {
		t.Errorf("it listens on TCP port %q", port)
	}
	server.Close()
	await(t, "Redis is reported down", func() bool { return !n.Up() })
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	bin := t.TempDir()
	check(t, os.WriteFile(filepath.Join(bin, "redis-server"), []byte("#!/bin/sh\necho banner; echo out of memory; exit 3\n"), 0o700))
	t.Setenv("PATH", bin)
	_, err := StartPrivate(t.Context(), t.TempDir(), quiet)
	if err == nil || !strings.Contains(err.Error(), `exit status 3; its last line: "out of memory"`) {
		t.Errorf("got %v", err)
	}
}
