// Package cgroup limits a sandbox's processes, with cgroups of version 1 or 2.
package cgroup

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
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
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// period is the time, in microseconds, over which a CPU limit is kept.
	period      = 100_000
	controllers = "+cpu +memory +pids"
	// removeTime is how long killed processes have to leave a group.
	removeTime = 5 * time.Second
)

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

func (g Group) child(name string) Group {
	below := func(dir string) string { return filepath.Join(dir, name) }
	return Group{g.V2, below(g.CPU), below(g.CPUAccount), below(g.Memory), below(g.PIDs)}
}

// Keeper and Guest are the two parts of a sandbox's group. They share its CPUs. Only the guest's
// has the other limits, so that the kernel never kills what writes the disk to make room.
func (g Group) Keeper() Group { return g.child("keeper") }

// Guest is as in Keeper.
func (g Group) Guest() Group { return g.child("guest") }

var serial atomic.Int64

// prefixOf starts the names of an owner's groups. Servers that share a parent have different folders.
func prefixOf(owner string) string { return fmt.Sprintf("sandbox-%.6x-", sha256.Sum256([]byte(owner))) }

// ownRun is in the name of every group that this process makes.
var ownRun = rand.Text()[:8]

// NewChild names a group below g that there has never been.
func (g Group) NewChild(owner string) Group {
	return g.child(fmt.Sprint(prefixOf(owner), ownRun, "-", serial.Add(1)))
}

// Sweep removes the owner's groups that other processes left below g, unless they are in use.
func (g Group) Sweep(owner string) (err error) {
	for _, dir := range g.dirs() {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if rest, ours := strings.CutPrefix(entry.Name(), prefixOf(owner)); ours && !strings.HasPrefix(rest, ownRun) {
				err = errors.Join(err, g.child(entry.Name()).remove())
			}
		}
	}
	return err
}

func (g Group) dirs() []string {
	return slices.Compact(slices.Sorted(slices.Values([]string{g.CPU, g.CPUAccount, g.Memory, g.PIDs})))
}

// Create makes a sandbox's group. After an error the caller removes it.
func (g Group) Create(limits Limits) error {
	guest := g.Guest()
	for _, dir := range slices.Concat(g.dirs(), g.Keeper().dirs(), guest.dirs()) {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	quota, memory := strconv.Itoa(limits.CPUs*period), strconv.FormatInt(limits.Memory, 10)
	// The burst lets a sandbox that has been idle use one period's time that it saved, as a wake does.
	var err error
	if g.V2 {
		err = errors.Join(write(g.CPU, "cpu.max", quota+" "+strconv.Itoa(period)), offer(g.CPU, "cpu.max.burst", quota),
			write(g.CPU, "cgroup.subtree_control", "+memory +pids"),
			write(guest.Memory, "memory.max", memory), offer(guest.Memory, "memory.swap.max", "0"))
	} else {
		err = errors.Join(write(g.CPU, "cpu.cfs_quota_us", quota), offer(g.CPU, "cpu.cfs_burst_us", quota),
			write(guest.Memory, "memory.limit_in_bytes", memory), offer(guest.Memory, "memory.memsw.limit_in_bytes", memory))
	}
	return errors.Join(err, write(guest.PIDs, "pids.max", strconv.Itoa(limits.Tasks)))
}

// Remove deletes a sandbox's group, whose processes have been killed. It may be repeated.
func (g Group) Remove() error {
	// Version 1 has no signal that a group is empty.
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if err := g.remove(); !errors.Is(err, syscall.EBUSY) || time.Since(start) > removeTime {
			return err
		}
	}
}

func (g Group) remove() error {
	// The keeper's is first: while it lives, it may yet need the others.
	for _, dir := range slices.Concat(g.Keeper().dirs(), g.Guest().dirs(), g.dirs()) {
		if err := syscall.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// Start calls start, which starts the command, so that it runs in the group. Moving a whole
// process there afterwards would wait some milliseconds for a lock of the kernel's.
func (g Group) Start(cmd *exec.Cmd, start func() error) error {
	if g.V2 {
		dir, err := os.Open(g.CPU)
		if err != nil {
			return err
		}
		defer dir.Close()
		cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
		return start()
	}
	started := make(chan error)
	go func() {
		// This thread joins the group, and ends with the goroutine.
		runtime.LockOSThread()
		if syscall.Gettid() == os.Getpid() {
			// The main one cannot end, and all our memory would be counted where it is.
			defer runtime.UnlockOSThread()
			started <- g.Start(cmd, start)
			return
		}
		for _, dir := range g.dirs() {
			if err := write(dir, "tasks", "0"); err != nil {
				started <- err
				return
			}
		}
		started <- start()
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

// RanOutOfMemory reports whether the kernel has killed a process for the guest's limit.
func (g Group) RanOutOfMemory() bool {
	file := "memory.oom_control"
	if g.V2 {
		file = "memory.events"
	}
	kills, _ := sum(g.Guest().Memory, file, "oom_kill")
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

// offer writes a file that a kernel without swap or bursts does not have.
func offer(dir, name, value string) error {
	if err := write(dir, name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
