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
	g, err := find(root, "3:cpu,cpuacct:/a\n2:memory:/b\n1:pids:/\n0::/\n", 7, takeOver)
	if got := strings.ReplaceAll(strings.Join(g.dirs(), " "), root, ""); err != nil || g.V2 || got != "/cpu,cpuacct/a /memory/b /pids" {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := find(root, "3:cpu,cpuacct:/a\n2:memory:/elsewhere\n1:pids:/\n", 7, takeOver); err == nil || !strings.Contains(err.Error(), "memory cgroup") {
		t.Errorf("got %v", err)
	}
}

func TestVersion1FallsBackOnTheGroupsOfTheSetUpScript(t *testing.T) {
	root := hierarchy(t, map[string]string{"cpu/tasks": "", "cpuacct/tasks": "", "memory/rouse-7/tasks": "", "pids/tasks": ""})
	if g, err := find(root, "2:memory:/elsewhere\n", 7, takeOver); err != nil || g.Memory != root+"/memory/rouse-7" {
		t.Errorf("got %+v, %v", g, err)
	}
}

func TestVersion2StaysInsideTheGroupThatItWasGiven(t *testing.T) {
	const all = "cpu io memory pids\n"
	root := hierarchy(t, map[string]string{
		"cgroup.controllers": all, "cgroup.subtree_control": "", "slice/cgroup.subtree_control": all,
		"slice/session/cgroup.controllers": all, "slice/session/cgroup.subtree_control": "",
		"slice/unit/cgroup.subtree_control": all, "slice/unit/roused/cgroup.procs": "1",
		"rouse-7/cgroup.controllers": all, "rouse-7/cgroup.subtree_control": "", "rouse-7/cgroup.procs": "12\n", "rouse-7/roused/cgroup.procs": "",
		"rouse-8/cgroup.controllers": "memory pids\n",
	})
	_, err := find(root, "0::/rouse-7\n", 7, leave)
	if moved, _ := os.ReadFile(root + "/rouse-7/roused/cgroup.procs"); err != nil || len(moved) > 0 {
		t.Errorf("a check moved %q: %v", moved, err)
	}
	for own, want := range map[string]string{"/slice/unit/roused": "/slice/unit", "/rouse-7": "/rouse-7"} {
		if g, err := find(root, "0::"+own+"\n", 7, takeOver); err != nil || !g.V2 || len(g.dirs()) != 1 || g.CPU != root+want {
			t.Errorf("%s gave %+v, %v", own, g, err)
		}
	}
	for own, want := range map[string]string{"/slice/session": "not delegated", "/": "not delegated", "/rouse-8": "lacks one"} {
		if _, err := find(root, "0::"+own+"\n", 7, takeOver); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "Delegate=yes") {
			t.Errorf("%s gave %v", own, err)
		}
	}
	for name, want := range map[string]string{
		"cgroup.subtree_control": "", "slice/session/cgroup.subtree_control": "", "rouse-7/cgroup.subtree_control": controllers, "rouse-7/roused/cgroup.procs": "12",
	} {
		if got, err := os.ReadFile(filepath.Join(root, name)); err != nil || string(got) != want {
			t.Errorf("%s has %q, %v", name, got, err)
		}
	}
}

func TestVersion2UsageLeavesOutTheFileCache(t *testing.T) {
	dir := hierarchy(t, map[string]string{
		"cpu.stat": "usage_usec 1500000\nuser_usec 1\n", "memory.stat": "anon 10\nfile 1000\nshmem 5\nanon_thp 7\n", "guest/memory.events": "oom 3\noom_kill 1\n",
	})
	g := Group{true, dir, dir, dir, dir}
	if cpu, memory, err := g.Usage(); cpu != 1.5 || memory != 15 || err != nil || !g.RanOutOfMemory() {
		t.Errorf("got %v, %v, %v", cpu, memory, err)
	}
}
