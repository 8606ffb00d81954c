// Package cgroup limits a sandbox's processes, with cgroups of version 1 or 2.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// period is the time, in microseconds, over which a CPU limit is kept.
const period = 100_000

// Group is a cgroup: its folder for each controller. In version 2 they are all the same.
type Group struct {
	V2                            bool
	CPU, CPUAccount, Memory, PIDs string
}

// Limits are what a group may use.
type Limits struct {
	CPUs   int
	Memory int64
	Tasks  int
}

// Child names a group below g.
func (g Group) Child(name string) Group {
	below := func(dir string) string { return filepath.Join(dir, name) }
	return Group{g.V2, below(g.CPU), below(g.CPUAccount), below(g.Memory), below(g.PIDs)}
}

func (g Group) dirs() []string {
	return slices.Compact(slices.Sorted(slices.Values([]string{g.CPU, g.CPUAccount, g.Memory, g.PIDs})))
}

// Create makes the group. After an error the caller removes it.
func (g Group) Create(limits Limits) error {
	for _, dir := range g.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	quota, memory := strconv.Itoa(limits.CPUs*period), strconv.FormatInt(limits.Memory, 10)
	err := write(g.PIDs, "pids.max", strconv.Itoa(limits.Tasks))
	var swapErr error
	if g.V2 {
		err = errors.Join(err, write(g.CPU, "cpu.max", quota+" "+strconv.Itoa(period)), write(g.Memory, "memory.max", memory))
		swapErr = write(g.Memory, "memory.swap.max", "0")
	} else {
		err = errors.Join(err, write(g.CPU, "cpu.cfs_quota_us", quota), write(g.Memory, "memory.limit_in_bytes", memory))
		swapErr = write(g.Memory, "memory.memsw.limit_in_bytes", memory)
	}
	// A kernel without swap has no such file.
	if !errors.Is(swapErr, fs.ErrNotExist) {
		err = errors.Join(err, swapErr)
	}
	return err
}

// Remove deletes a group that has no processes. It may be repeated.
func (g Group) Remove() (err error) {
	for _, dir := range g.dirs() {
		if cause := syscall.Rmdir(dir); cause != nil && !errors.Is(cause, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("remove the cgroup %s: %w", dir, cause))
		}
	}
	return err
}

// Start starts a command in the group. Moving a whole process there afterwards would wait
// some milliseconds for a lock of the kernel's. The main thread must be locked to another goroutine.
func (g Group) Start(cmd *exec.Cmd) error {
	if g.V2 {
		dir, err := os.Open(g.CPU)
		if err != nil {
			return err
		}
		defer dir.Close()
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
		return cmd.Start()
	}
	started := make(chan error)
	go func() {
		// This thread joins the group, and ends with the goroutine.
		runtime.LockOSThread()
		for _, dir := range g.dirs() {
			if err := write(dir, "tasks", "0"); err != nil {
				started <- err
				return
			}
		}
		started <- cmd.Start()
	}()
	return <-started
}

// Usage returns the CPU time that the group has used, and the bytes of its memory that
// the host cannot reclaim.
func (g Group) Usage() (cpuSeconds float64, memory int64, err error) {
	if g.V2 {
		micros, cpuErr := sum(g.CPU, "cpu.stat", "usage_usec")
		memory, err = sum(g.Memory, "memory.stat", "anon", "shmem")
		return float64(micros) / 1e6, memory, errors.Join(cpuErr, err)
	}
	nanos, cpuErr := sum(g.CPUAccount, "cpuacct.usage", "")
	memory, err = sum(g.Memory, "memory.stat", "total_rss", "total_shmem")
	return float64(nanos) / 1e9, memory, errors.Join(cpuErr, err)
}

// RanOutOfMemory reports whether the kernel has killed a process for the group's limit.
func (g Group) RanOutOfMemory() bool {
	file := "memory.oom_control"
	if g.V2 {
		file = "memory.events"
	}
	kills, _ := sum(g.Memory, file, "oom_kill")
	return kills > 0
}

// sum adds up the lines "NAME NUMBER" of a file that have one of the names.
func sum(dir, file string, names ...string) (total int64, err error) {
	text, err := os.ReadFile(filepath.Join(dir, file))
	for line := range strings.Lines(string(text)) {
		at := strings.LastIndexByte(line, ' ')
		if slices.Contains(names, line[:max(at, 0)]) {
			n, parseErr := strconv.ParseInt(strings.TrimSpace(line[at+1:]), 10, 64)
			total, err = total+n, errors.Join(err, parseErr)
		}
	}
	return total, err
}

func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
