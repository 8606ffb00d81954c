package process

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// stdio is the agent's ends of a child's standard files.
type stdio struct {
	// stdin is nil for /dev/null, and stderr if it is merged. With a terminal,
	// stdin and stdout are both its master.
	stdin, stdout, stderr *os.File
	terminal              bool
	// typing is held by the session that is writing to stdin.
	typing chan struct{}
}

// descriptors are the child's ends.
type descriptors []uintptr

func (d descriptors) close() {
	for _, fd := range slices.Compact(d) {
		_ = syscall.Close(int(fd))
	}
}

func (s *stdio) close() {
	// Close accepts a file that is nil or closed.
	_, _, _ = s.stdin.Close(), s.stdout.Close(), s.stderr.Close()
}

func openStdio(p plan, merged bool) (ours stdio, theirs descriptors, err error) {
	ours.typing = make(chan struct{}, 1)
	if p.Terminal != nil {
		err = ours.openTerminal(&theirs, p)
	} else {
		err = ours.openPipes(&theirs, p, merged)
	}
	if err != nil {
		ours.close()
		theirs.close()
		return ours, nil, fmt.Errorf("open the process's input and output: %w", err)
	}
	return ours, theirs, nil
}

// give hands a descriptor to the child. Its user must own it, to reopen it as /dev/stdout.
func (d *descriptors) give(fd int, p plan) {
	if p.become && p.user.UID != 0 {
		_ = syscall.Fchown(fd, p.user.UID, -1)
	}
	*d = append(*d, uintptr(fd))
}

func (s *stdio) openPipes(theirs *descriptors, p plan, merged bool) (err error) {
	// pipe keeps one end, and leaves the child's blocking.
	pipe := func(keep int) (*os.File, error) {
		var ends [2]int
		if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
			return nil, err
		}
		theirs.give(ends[1-keep], p)
		err := syscall.SetNonblock(ends[keep], true)
		return os.NewFile(uintptr(ends[keep]), "pipe"), err
	}
	if p.Stdin {
		s.stdin, err = pipe(1)
	} else {
		var null int
		if null, err = syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0); err == nil {
			*theirs = append(*theirs, uintptr(null))
		}
	}
	if err != nil {
		return err
	}
	if s.stdout, err = pipe(0); err != nil {
		return err
	}
	if merged {
		*theirs = append(*theirs, (*theirs)[1])
		return nil
	}
	s.stderr, err = pipe(0)
	return err
}

func (s *stdio) openTerminal(theirs *descriptors, p plan) error {
	const flags = syscall.O_RDWR | syscall.O_NOCTTY | syscall.O_CLOEXEC
	master, err := syscall.Open("/dev/ptmx", flags|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.stdout = os.NewFile(uintptr(master), "terminal")
	s.stdin, s.terminal = s.stdout, true
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err := errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setWindow(s.stdout, *p.Terminal)); err != nil {
		return err
	}
	slave, err := syscall.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return err
	}
	theirs.give(slave, p)
	*theirs = append(*theirs, uintptr(slave), uintptr(slave))
	// Without this, a backspace erases only the last byte of a character.
	modes, err := unix.IoctlGetTermios(slave, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(slave, unix.TCSETS, modes)
}

func setWindow(master *os.File, window protocol.Window) error {
	return withFD(master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: window.Columns, Row: window.Rows})
	})
}

// withFD avoids File.Fd, which would race with a Close.
func withFD(f *os.File, do func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if controlErr := conn.Control(func(fd uintptr) { err = do(int(fd)) }); controlErr != nil {
		return controlErr
	}
	return err
}
