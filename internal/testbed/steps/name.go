package steps

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// chosenName matches the IDs, digests and temporary names that differ from one run to the next.
var chosenName = regexp.MustCompile(`^(sandboxes/states/|controller/journal/|images/tmp/|\w+/spares/)[^/]+|[0-9a-f]{64}|-[0-9]+\b`)

// namer tells steps from other system calls.
type namer struct {
	pid, pidfd int
	dir        string
	memory     *os.File
	counts     map[Step]int
	last       Step
}

func newNamer(pid int, dir string) (n *namer, err error) {
	n = &namer{pid: pid, counts: map[Step]int{}}
	if n.dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	if n.memory, err = os.Open(fmt.Sprintf("/proc/%d/mem", pid)); err != nil {
		return nil, err
	}
	if n.pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		return nil, errors.Join(err, n.memory.Close())
	}
	return n, nil
}

func (n *namer) close() {
	_ = n.memory.Close()
	_ = unix.Close(n.pidfd)
}

// call is the kernel's struct ptrace_syscall_info, as far as a call's entry fills it.
type call struct {
	op     uint8
	_      [23]byte
	number uint64
	args   [6]uint64
}

// name returns the step that a stopped thread is about to take, if it is one.
func (n *namer) name(thread int) (Step, bool) {
	var c call
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(c), uintptr(unsafe.Pointer(&c)), 0, 0)
	if errno != 0 || c.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return Step{}, false
	}
	var step Step
	step.Call, step.Target = n.describe(&c)
	// Filling one file is one step, in however many calls.
	if step.Target == "" || step.Call == "write" && step == n.last {
		return Step{}, false
	}
	if step.Call != "send" && step.Call != "commit" {
		n.last = step
	}
	n.counts[step]++
	step.N = n.counts[step]
	return step, true
}

// describe gives no target for a call that is no step. A sync is none, since the end of
// a process loses nothing that it has written.
func (n *namer) describe(c *call) (verb, target string) {
	a := c.args
	switch c.number {
	case unix.SYS_OPENAT:
		if a[2]&unix.O_CREAT != 0 {
			return "create", n.ours(n.path(a[0], a[1]), false)
		}
	case unix.SYS_MKDIRAT:
		return "mkdir", n.ours(n.path(a[0], a[1]), false)
	case unix.SYS_UNLINKAT:
		return "delete", n.ours(n.path(a[0], a[1]), true)
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return "rename", n.ours(n.path(a[0], a[1]), true)
	case unix.SYS_LINKAT:
		return "link", n.ours(n.path(a[2], a[3]), false)
	case unix.SYS_COPY_FILE_RANGE:
		return n.output(a[2])
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_SENDMSG, unix.SYS_FTRUNCATE, unix.SYS_FCHMOD:
		return n.output(a[0])
	case unix.SYS_FDATASYNC:
		// The database syncs once before its commit takes effect, and once after.
		return "commit", n.ours(n.file(a[0]), true)
	case unix.SYS_CONNECT:
		if address := n.text(a[1] + 2); strings.HasSuffix(address, ".sock") {
			return "connect", filepath.Base(address)
		}
	case unix.SYS_CLONE, unix.SYS_CLONE3:
		if c.number == unix.SYS_CLONE3 {
			a[0] = binary.NativeEndian.Uint64(n.read(a[0]))
		}
		if a[0]&unix.CLONE_THREAD == 0 {
			return "start", "a process"
		}
	case unix.SYS_PIDFD_SEND_SIGNAL:
		return "signal", "a process"
	case unix.SYS_PROCESS_VM_WRITEV:
		return "write", "a process"
	}
	return "", ""
}

func (n *namer) output(fd uint64) (verb, target string) {
	path := n.file(fd)
	if strings.HasPrefix(path, "socket:") {
		return "send", n.peer(fd)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().Type() == os.ModeNamedPipe {
		return "send", n.ours(path, true)
	}
	if strings.HasSuffix(path, ".db") {
		return "", ""
	}
	return "write", n.ours(path, true)
}

// peer is the name of the unix socket that a descriptor is connected to.
func (n *namer) peer(fd uint64) string {
	own, err := unix.PidfdGetfd(n.pidfd, int(fd), 0)
	if err != nil {
		return ""
	}
	defer unix.Close(own)
	address, _ := unix.Getpeername(own)
	if address, ok := address.(*unix.SockaddrUnix); ok {
		return filepath.Base(address.Name)
	}
	return ""
}

// ours names a path below the folder, if it exists or does not, as wanted.
func (n *namer) ours(path string, exists bool) string {
	inside, ok := strings.CutPrefix(path, n.dir+"/")
	if _, err := os.Lstat(path); !ok || (err == nil) != exists {
		return ""
	}
	return chosenName.ReplaceAllString(inside, "$1*")
}

func (n *namer) file(fd uint64) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.pid, int32(fd)))
	return path
}

func (n *namer) path(dirFD, address uint64) string {
	path := n.text(address)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(n.file(dirFD), path)
}

func (n *namer) text(address uint64) string {
	text, _, _ := bytes.Cut(n.read(address), []byte{0})
	return string(text)
}

func (n *namer) read(address uint64) []byte {
	buffer := make([]byte, 512)
	_, _ = n.memory.ReadAt(buffer, int64(address))
	return buffer
}
