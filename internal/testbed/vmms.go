package testbed

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/gvisor/keeper"
)

// Runtime is what servers run their sandboxes on: $ROUSE_TEST_RUNTIME, or else microVMs.
func Runtime() string { return cmp.Or(os.Getenv("ROUSE_TEST_RUNTIME"), "microvm") }

// VMMs returns the process IDs of this server's VMMs and gVisor keepers, paused and orphaned ones too.
// They are known by having a file or folder of its data folder open.
func (s *Server) VMMs() []int {
	return slices.DeleteFunc(s.allVMMs(), func(pid int) bool { return !s.hasOpen(pid, "/states/") })
}

// Spares returns those that are made ahead, and that VMMs leaves out.
func (s *Server) Spares() []int {
	return slices.DeleteFunc(s.allVMMs(), func(pid int) bool { return !s.hasOpen(pid, "/spares/") })
}

func (s *Server) allVMMs() []int {
	return append(s.processes("qemu-system"), s.processes(keeper.Name)...)
}

// Redis returns the process IDs of this server's private Redis.
func (s *Server) Redis() []int { return s.processes("redis-server") }

// Egress returns the process IDs of this server's private egress daemon.
func (s *Server) Egress() []int { return s.processes("rouse-egress") }

func (s *Server) processes(program string) []int {
	var found []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		dir := filepath.Join("/proc", entry.Name())
		if name, _ := os.ReadFile(filepath.Join(dir, "comm")); strings.HasPrefix(string(name), program) && s.hasOpen(pid, "") {
			found = append(found, pid)
		}
	}
	return found
}

// hasOpen reports whether a process has a file of the server open, with part in its path.
func (s *Server) hasOpen(pid int, part string) bool {
	process := filepath.Join("/proc", strconv.Itoa(pid))
	root, err := filepath.EvalSymlinks(s.Root)
	if err != nil {
		return false
	}
	links, _ := filepath.Glob(filepath.Join(process, "fd", "*"))
	for _, link := range append(links, filepath.Join(process, "cwd")) {
		if path, _ := os.Readlink(link); strings.HasPrefix(path, root+"/") && strings.Contains(path[len(root):], part) {
			return true
		}
	}
	return false
}

// removeCgroups clears up after keepers that no roused saw end.
func (s *Server) removeCgroups() {
	owner := filepath.Join(s.Data, "gvisor")
	if _, err := os.Stat(owner); err != nil {
		return
	}
	if parent, err := cgroup.Find(); err == nil {
		_ = Poll(context.Background(), func() (bool, error) { return parent.Sweep(owner) == nil, nil })
	}
}

func (s *Server) killVMMs() error {
	defer s.removeCgroups()
	return Poll(context.Background(), func() (bool, error) {
		// One that is just starting still has the name of roused.
		left := append(s.processes("roused"), s.allVMMs()...)
		for _, pid := range left {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return len(left) == 0, nil
	})
}
