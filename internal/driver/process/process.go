// Package process holds the process of a VM, and finds it again after a crash of ours.
package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync"
	"unicode"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// maxComplaint bounds the text that is kept from a VM or a guest's console.
const maxComplaint = 400

// Process is a VM's process, ours or adopted. It is held by a pidfd, which
// names no other process after its end, and is waited on without a thread.
type Process struct {
	pid    int
	handle *os.File
	exited chan struct{} // closed with err set
	err    error
	stderr tail
}

// Start starts a process, and keeps the end of its output.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stderr, &p.stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if err := p.open(cmd.Process.Pid); err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	go p.wait(func() error {
		_ = cmd.Wait()
		return fmt.Errorf("the VM ended (%s)", strings.TrimSuffix(cmd.ProcessState.String()+": "+p.Complaint(), ": "))
	})
	return p, nil
}

// Find returns the process that holds a lock, or nil.
func Find(lockPath string) (*Process, error) {
	lock, err := os.Open(lockPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	pid, err := holder(lock)
	if pid <= 0 {
		return nil, err
	}
	p := &Process{exited: make(chan struct{})}
	if err := p.open(pid); errors.Is(err, unix.ESRCH) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The ID could have gone to another process before it was opened.
	if still, err := holder(lock); still != pid {
		return nil, errors.Join(err, p.handle.Close())
	}
	go p.wait(func() error { return errors.New("the VM ended") })
	return p, nil
}

// Evict ends the process that holds a lock, if one does.
func Evict(lockPath string) error {
	p, err := Find(lockPath)
	if p != nil {
		p.Kill()
	}
	return err
}

// IsHeld reports whether a process holds a lock.
func IsHeld(lockPath string) (bool, error) {
	lock, err := os.Open(lockPath)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	pid, err := holder(lock)
	return pid != 0, err
}

// holder returns the ID of the live process that holds the POSIX lock on a file, or 0.
// Unlike a stored process ID, a lock cannot outlive its holder.
func holder(lock *os.File) (int, error) {
	query := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(lock.Fd(), unix.F_GETLK, &query); err != nil {
		return 0, fmt.Errorf("test the lock on %s: %w", lock.Name(), err)
	}
	if query.Type == unix.F_UNLCK {
		return 0, nil
	}
	return int(query.Pid), nil
}

func (p *Process) open(pid int) error {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("open the VM's process: %w", err)
	}
	p.pid, p.handle = pid, os.NewFile(uintptr(fd), "pidfd")
	return nil
}

func (p *Process) wait(cause func() error) {
	if conn, err := p.handle.SyscallConn(); err == nil {
		_ = conn.Read(func(fd uintptr) bool {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			for errors.Is(err, unix.EINTR) {
				n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			}
			return n > 0
		})
	}
	p.err = cause()
	_ = p.handle.Close()
	close(p.exited)
}

// Kill ends the process, and returns once it is gone.
func (p *Process) Kill() {
	if conn, err := p.handle.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
	<-p.exited
}

// PID is the process's ID on the host.
func (p *Process) PID() int { return p.pid }

// Exited is closed when the process is gone.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// ExitError says, after Exited, how it ended.
func (p *Process) ExitError() error { return p.err }

// Complaint is the end of what the process wrote, without its routine notices.
func (p *Process) Complaint() string {
	p.stderr.mu.Lock()
	defer p.stderr.mu.Unlock()
	var lines []string
	for line := range strings.Lines(string(p.stderr.text)) {
		if !strings.Contains(line, ": info: ") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return Printable(strings.Join(lines, "; "))
}

// Usage returns the CPU time that the process has used, and the bytes of memory
// that are its alone, which the host cannot reclaim.
func (p *Process) Usage() (cpuSeconds float64, private int64, err error) {
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return 0, 0, err
	}
	stat, statErr := proc.Stat()
	status, err := proc.NewStatus()
	return stat.CPUTime(), int64(status.RssAnon), errors.Join(statErr, err)
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-4*maxComplaint):]
	return len(p), nil
}

// Printable makes untrusted text fit for one line of a log or a terminal.
func Printable(text string) string {
	text = strings.TrimSpace(text[:min(len(text), maxComplaint)])
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
