// Package inject makes system calls inside a process of ours, as a debugger would.
// QEMU has no command that gives a built machine other files.
package inject

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Call is a system call.
type Call struct {
	Number uint64
	Args   [6]uint64
}

const (
	// syscallSize is the length of the instruction.
	syscallSize = 2
	// callStop is the signal of a stop at the entry or exit of a call.
	callStop = unix.SIGTRAP | 0x80
	maxErrno = 4095
)

// ErrRefused says that the process could not be traced, and is as it was.
var ErrRefused = errors.New("cannot attach to the VMM with ptrace")

// Run makes the calls in the main thread of a process that waits in a system call,
// and then lets it wait on. After any error but ErrRefused the process is only fit to be killed.
func Run(ctx context.Context, pid int, calls ...Call) error {
	// A tracer is a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(pid), 0, unix.PTRACE_O_TRACESYSGOOD, 0, 0); errno != 0 {
		return fmt.Errorf("%w: %w", ErrRefused, errno)
	}
	// Only its end stops the wait for a process that makes no call. While it is traced, it keeps its ID.
	stop := context.AfterFunc(ctx, func() { _ = unix.Kill(pid, unix.SIGKILL) })
	err := tracee(pid).run(calls)
	if !stop() {
		err = errors.Join(context.Cause(ctx), err)
	}
	return errors.Join(err, unix.PtraceDetach(pid))
}

type tracee int

func (t tracee) run(calls []Call) error {
	if err := unix.PtraceInterrupt(int(t)); err != nil {
		return err
	}
	if err := t.await(unix.SIGTRAP); err != nil {
		return err
	}
	// The call that was interrupted starts over, and ours borrow its instruction.
	own, err := t.advance()
	if err != nil {
		return err
	}
	own.Rip, own.Rax = own.Rip-syscallSize, own.Orig_rax
	for n, call := range calls {
		regs := own
		regs.Rax, regs.Orig_rax = call.Number, call.Number
		regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9 = call.Args[0], call.Args[1], call.Args[2], call.Args[3], call.Args[4], call.Args[5]
		if err := t.call(regs, n == 0); err != nil {
			return fmt.Errorf("system call %d in the VMM: %w", call.Number, err)
		}
	}
	return unix.PtraceSetRegs(int(t), &own)
}

func (t tracee) call(regs unix.PtraceRegs, entered bool) (err error) {
	if entered {
		regs.Rip += syscallSize
	}
	if err = unix.PtraceSetRegs(int(t), &regs); err == nil && !entered {
		_, err = t.advance()
	}
	if err == nil {
		regs, err = t.advance()
	}
	if errno := -regs.Rax; err == nil && errno != 0 && errno <= maxErrno {
		err = unix.Errno(errno)
	}
	return err
}

// advance runs to the next entry or exit of a call.
func (t tracee) advance() (regs unix.PtraceRegs, err error) {
	if err = unix.PtraceSyscall(int(t), 0); err == nil {
		err = t.await(callStop)
	}
	if err == nil {
		err = unix.PtraceGetRegs(int(t), &regs)
	}
	return regs, err
}

func (t tracee) await(signal unix.Signal) error {
	var status unix.WaitStatus
	_, err := unix.Wait4(int(t), &status, unix.WALL, nil)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(int(t), &status, unix.WALL, nil)
	}
	if err == nil && status.StopSignal() != signal {
		err = fmt.Errorf("the VMM ended or got a signal (status %#x)", uint32(status))
	}
	return err
}
