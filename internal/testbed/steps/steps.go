// Package steps stops a program of the test's own before each of its steps, so that a
// fault can strike exactly there. The program needs no hook: it is followed with ptrace.
//
// A step is a system call by which it changes something that outlasts it: a file in
// one folder, another process, or what a unix socket's peer has been told.
package steps

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A trace ends with its thread, and Go never ends the main one. So the main goroutine keeps that.
func init() { runtime.LockOSThread() }

// Step is the Nth time, from 1, that a trace has seen a Call on a Target. The same
// work gives the same steps each time, however other work is interleaved.
type Step struct {
	Call, Target string
	N            int
}

func (s Step) String() string { return fmt.Sprintf("%s %s #%d", s.Call, s.Target, s.N) }

// Follow calls before ahead of each step of a child process, which makes no system call
// meanwhile. That goes on until it returns false or stop is called. Files count if they are below dir.
func Follow(pid int, dir string, before func(Step) bool) (stop func(), err error) {
	n, err := newNamer(pid, dir)
	if err != nil {
		return nil, err
	}
	var stopping atomic.Bool
	attached, done := make(chan error), make(chan struct{})
	go func() {
		// The thread ends with the goroutine, and the kernel then lets the process go.
		runtime.LockOSThread()
		defer close(done)
		defer n.close()
		err := attach(pid)
		if attached <- err; err == nil {
			trace(func(thread int) bool {
				if stopping.Load() {
					return false
				}
				step, is := n.name(thread)
				return !is || before(step)
			})
		}
	}()
	return func() {
		stopping.Store(true)
		// A Go program thinks nothing of this signal, and it ends the tracer's wait.
		_ = unix.Kill(pid, unix.SIGURG)
		<-done
	}, <-attached
}

// attach takes every thread. Those that they start later are taken by the kernel.
func attach(pid int) error {
	const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE
	for seen, more := map[int]bool{}, true; more; {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		more = false
		for _, entry := range entries {
			thread, _ := strconv.Atoi(entry.Name())
			if seen[thread] {
				continue
			}
			seen[thread], more = true, true
			if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(thread), 0, options, 0, 0); errno == 0 {
				_ = unix.PtraceInterrupt(thread)
			} else if thread == pid {
				return fmt.Errorf("trace process %d: %w", pid, errno)
			}
		}
	}
	return nil
}

// trace calls stopped whenever a thread enters or leaves a system call, until that returns false.
func trace(stopped func(thread int) bool) {
	for {
		// These flags leave the test's other children to those who wait for them.
		var status unix.WaitStatus
		thread, err := unix.Wait4(-1, &status, unix.WCLONE|unix.WNOTHREAD, nil)
		if errors.Is(err, unix.EINTR) || err == nil && !status.Stopped() {
			continue
		} else if err != nil {
			return
		}
		signal := 0
		if status.StopSignal() == unix.SIGTRAP|0x80 {
			if !stopped(thread) {
				return
			}
		} else if isEvent := status>>16 != 0; !isEvent {
			signal = int(status.StopSignal())
		}
		_ = unix.PtraceSyscall(thread, signal)
	}
}
