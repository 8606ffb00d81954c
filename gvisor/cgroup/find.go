package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Find returns the group to make sandboxes' groups in, as near to our own as can be, so
// that they stay within the limits that are put on us.
func Find() (Group, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	return find("/sys/fs/cgroup", string(own))
}

func find(root, own string) (Group, error) {
	paths := map[string]string{}
	for line := range strings.Lines(own) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = filepath.Clean("/" + fields[2])
			}
		}
	}
	if _, isV1 := paths["memory"]; !isV1 {
		return findV2(root, filepath.Clean("/"+paths[""]))
	}
	var g Group
	for controller, dir := range map[string]*string{"cpu": &g.CPU, "cpuacct": &g.CPUAccount, "memory": &g.Memory, "pids": &g.PIDs} {
		// Controllers that are mounted together are links to one folder.
		var err error
		if *dir, err = filepath.EvalSymlinks(filepath.Join(root, controller, paths[controller])); err == nil {
			err = unix.Access(*dir, unix.W_OK)
		}
		if err != nil {
			return Group{}, fmt.Errorf("a writable %s cgroup (%w)", controller, err)
		}
	}
	return g, nil
}

// findV2 looks upwards, because a group that has processes cannot limit its children.
func findV2(root, own string) (Group, error) {
	for path := own; ; path = filepath.Dir(path) {
		dir := filepath.Join(root, path)
		if unix.Access(dir, unix.W_OK) == nil && canLimit(dir) {
			return Group{true, dir, dir, dir, dir}, nil
		}
		if path == "/" {
			return Group{}, fmt.Errorf("a writable cgroup with the cpu, memory and pids controllers, at or above %s", filepath.Join(root, own))
		}
	}
}

// canLimit turns on the controllers of a group's children, if that is allowed.
func canLimit(dir string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	on := strings.Fields(string(text))
	if slices.Contains(on, "cpu") && slices.Contains(on, "memory") && slices.Contains(on, "pids") {
		return true
	}
	return write(dir, "cgroup.subtree_control", "+cpu +memory +pids") == nil
}
