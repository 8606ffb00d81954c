package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// ownLeaf is where our own processes go in version 2, since a group that has any cannot limit its children.
	ownLeaf = "roused"
	// setUpPrefix and a user's ID name the groups that the set-up script makes.
	setUpPrefix = "rouse-"
)

// Find returns the group to make sandboxes' groups in. It changes nothing outside what we were given.
func Find() (Group, error) { return findOwn(takeOver) }

// Check says what Find would lack, and changes nothing at all.
func Check() error {
	_, err := findOwn(leave)
	return err
}

func leave(string) error { return nil }

func findOwn(arrange func(dir string) error) (Group, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	return find("/sys/fs/cgroup", string(own), os.Geteuid(), arrange)
}

func find(root, own string, uid int, arrange func(dir string) error) (Group, error) {
	paths := map[string]string{}
	for line := range strings.Lines(own) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = filepath.Clean("/" + fields[2])
			}
		}
	}
	if _, isV1 := paths["memory"]; !isV1 {
		return findV2(root, filepath.Clean("/"+paths[""]), uid, arrange)
	}
	var g Group
	for _, c := range []struct {
		name string
		dir  *string
	}{{"cpu", &g.CPU}, {"cpuacct", &g.CPUAccount}, {"memory", &g.Memory}, {"pids", &g.PIDs}} {
		// Our own comes first, so that sandboxes stay within the limits that are put on us.
		var err error
		if *c.dir, err = writable(filepath.Join(root, c.name, paths[c.name])); err != nil {
			*c.dir, err = writable(filepath.Join(root, c.name, fmt.Sprint(setUpPrefix, uid)))
		}
		if err != nil {
			return Group{}, fmt.Errorf("a writable %s cgroup (%w)", c.name, err)
		}
	}
	return g, nil
}

// writable follows links, since controllers that are mounted together are links to one folder.
func writable(path string) (string, error) {
	dir, err := filepath.EvalSymlinks(path)
	if err == nil {
		err = unix.Access(dir, unix.W_OK)
	}
	return dir, err
}

func findV2(root, own string, uid int, arrange func(dir string) error) (Group, error) {
	if filepath.Base(own) == ownLeaf {
		own = filepath.Dir(own)
	}
	dir, err := writable(filepath.Join(root, own))
	switch {
	case err != nil, hasControllers(dir, "cgroup.subtree_control"):
	case !isDelegated(dir, own):
		err = errors.New("it is not delegated")
	case !hasControllers(dir, "cgroup.controllers"):
		err = errors.New("it lacks one of them")
	default:
		err = arrange(dir)
	}
	if err != nil {
		manager := " --user"
		if uid == 0 {
			manager = ""
		}
		return Group{}, fmt.Errorf("to run in a delegated cgroup with the cpu, memory and pids controllers, as under `systemd-run%s --scope -p Delegate=yes` (%s: %w)", manager, own, err)
	}
	return Group{true, dir, dir, dir, dir}, nil
}

func hasControllers(dir, file string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	names := strings.Fields(string(text))
	return slices.Contains(names, "cpu") && slices.Contains(names, "memory") && slices.Contains(names, "pids")
}

// isDelegated reports whether a group is ours to arrange: systemd says so, the set-up script
// made it, or it is the top of a container's namespace, which unlike the host's has a type.
func isDelegated(dir, path string) bool {
	_, attributeErr := unix.Getxattr(dir, "user.delegate", nil)
	_, typeErr := os.Stat(filepath.Join(dir, "cgroup.type"))
	return attributeErr == nil || strings.HasPrefix(filepath.Base(path), setUpPrefix) || path == "/" && typeErr == nil
}

// takeOver moves a group's processes down to a leaf, and lets it limit its children.
func takeOver(dir string) (err error) {
	leaf := filepath.Join(dir, ownLeaf)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A process can start another before it is moved.
	for range 100 {
		members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for pid := range strings.FieldsSeq(string(members)) {
			_ = write(leaf, "cgroup.procs", pid)
		}
		if err = write(dir, "cgroup.subtree_control", controllers); !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	return err
}
