package jail

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// refused are the system calls that could reach beyond the jail, or that open a
// large part of the kernel that a VMM has no use for. The calls on attributes
// are here because they work through a read-only descriptor of a shared file.
// QEMU's own -sandbox filter adds to this one.
var refused = []uint32{
	unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_BIND,
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD,
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_FSOPEN, unix.SYS_OPEN_TREE, unix.SYS_OPEN_BY_HANDLE_AT,
	unix.SYS_FCHMOD, unix.SYS_FCHOWN, unix.SYS_FSETXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_FCHMODAT2, unix.SYS_FCHOWNAT,
	unix.SYS_LINKAT, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_IO_URING_SETUP,
}

// filter is a classic BPF program over struct seccomp_data.
func filter() []unix.SockFilter {
	const (
		numberAt, archAt, thirdArgumentAt = 0, 4, 32
		x32Calls                          = 0x40000000
	)
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	jump := func(test uint16, value uint32, skipIfTrue, skipIfFalse uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: skipIfTrue, Jf: skipIfFalse}
	}
	answer := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	program := []unix.SockFilter{
		load(archAt), jump(unix.BPF_JEQ, unix.AUDIT_ARCH_X86_64, 1, 0), answer(unix.SECCOMP_RET_KILL_PROCESS),
		load(numberAt), jump(unix.BPF_JGE, x32Calls, 0, 1), answer(unix.SECCOMP_RET_KILL_PROCESS),
	}
	for _, number := range refused {
		program = append(program, jump(unix.BPF_JEQ, number, 0, 1), answer(unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM)))
	}
	// An errno of zero skips the call and returns 0: see Command.
	return append(program,
		jump(unix.BPF_JEQ, unix.SYS_OPENAT, 0, 3),
		load(thirdArgumentAt), jump(unix.BPF_JEQ, unix.O_RDWR, 0, 1), answer(unix.SECCOMP_RET_ERRNO),
		answer(unix.SECCOMP_RET_ALLOW),
	)
}

func installFilter() error {
	program := filter()
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&header))); errno != 0 {
		return errno
	}
	return nil
}
