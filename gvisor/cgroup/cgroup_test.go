package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func hierarchy(t *testing.T, files map[string]string) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	for name, text := range files {
		path := filepath.Join(root, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func TestVersion1NestsInOurOwnGroupOfEachController(t *testing.T) {
	root := hierarchy(t, map[string]string{"cpu,cpuacct/a/tasks": "", "memory/b/tasks": "", "pids/tasks": ""})
	if err := errors.Join(os.Symlink("cpu,cpuacct", root+"/cpu"), os.Symlink("cpu,cpuacct", root+"/cpuacct")); err != nil {
		t.Fatal(err)
	}
	g, err := find(root, "3:cpu,cpuacct:/a\n2:memory:/b\n1:pids:/\n0::/\n")
	if got := strings.ReplaceAll(strings.Join(g.dirs(), " "), root, ""); err != nil || g.V2 || got != "/cpu,cpuacct/a /memory/b /pids" {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := find(root, "3:cpu,cpuacct:/a\n2:memory:/elsewhere\n1:pids:/\n"); err == nil || !strings.Contains(err.Error(), "memory cgroup") {
		t.Errorf("got %v", err)
	}
}

func TestVersion2TakesTheNearestGroupThatCanLimitItsChildren(t *testing.T) {
	root := hierarchy(t, map[string]string{"slice/cgroup.subtree_control": "cpu io memory pids\n", "slice/unit/cgroup.procs": "1", "other/cgroup.procs": "1"})
	if g, err := find(root, "0::/slice/unit\n"); err != nil || !g.V2 || len(g.dirs()) != 1 || g.CPU != root+"/slice" {
		t.Errorf("got %+v, %v", g, err)
	}
	if _, err := find(root, "0::/other\n"); err == nil || !strings.Contains(err.Error(), "cpu, memory and pids") {
		t.Errorf("got %v", err)
	}
}

func TestVersion2UsageLeavesOutTheFileCache(t *testing.T) {
	dir := hierarchy(t, map[string]string{
		"cpu.stat": "usage_usec 1500000\nuser_usec 1\n", "memory.stat": "anon 10\nfile 1000\nshmem 5\nanon_thp 7\n", "memory.events": "oom 3\noom_kill 1\n",
	})
	g := Group{true, dir, dir, dir, dir}
	if cpu, memory, err := g.Usage(); cpu != 1.5 || memory != 15 || err != nil || !g.RanOutOfMemory() {
		t.Errorf("got %v, %v, %v", cpu, memory, err)
	}
}
