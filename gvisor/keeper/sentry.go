package keeper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	containerID = "sandbox"
	// maxWords bounds what is kept of the output of runsc and the agent.
	maxWords = 2 << 10
	// maxSentryAnswer bounds what a sentry can make us hold, outside its cgroup.
	maxSentryAnswer = 1 << 20
)

// sentry is gVisor's kernel. Once it is made it is spoken to directly, since each run of
// runsc would add more to a park or a wake than all the rest of it takes.
type sentry struct {
	conn  *net.UnixConn
	gofer int
	// channel is the host's ends, and stdio the guest's. We hold both for good, so that neither ever ends.
	channel, stdio []*os.File
	ended          chan unix.WaitStatus
	// words gives, once all have ended, the start of the standard error of runsc and the agent.
	words func() []byte
}

// createSentry returns one that waits to be told what to run.
func (k *keeper) createSentry() (*sentry, error) {
	stdin, toGuest, inErr := newPipe()
	fromGuest, stdout, outErr := newPipe()
	stderr, theirs, err := os.Pipe()
	if err := errors.Join(inErr, outErr, err); err != nil {
		return nil, err
	}
	s := &sentry{channel: []*os.File{fromGuest, toGuest}, stdio: []*os.File{stdin, stdout}, ended: make(chan unix.WaitStatus, 1), words: overhear(stderr)}
	cmd := &exec.Cmd{
		Path: filepath.Join(binDir, filepath.Base(k.Runsc)), Dir: workDir, Env: []string{}, Stdin: stdin, Stdout: stdout, Stderr: theirs,
		Args: slices.Concat([]string{"runsc"}, flags, []string{"create", "--bundle=" + workDir, "--pid-file=" + pidFile, containerID}),
	}
	if err = errors.Join(k.Cgroup.Guest().Start(cmd, cmd.Start), theirs.Close()); err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return nil, fmt.Errorf("runsc: %w: %s", err, s.words())
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return nil, err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return nil, err
	}
	go func() { s.ended <- reapUntil(pid) }()
	if err = s.dial(); err == nil {
		// runsc has not waited for it to come up.
		err = call(s, "ContainerRuntimeState", containerID)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, s.words())
	}
	s.gofer, err = findGofer()
	return s, err
}

func (s *sentry) dial() error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: runscDir + "/runsc-" + containerID + ".sock"})
	if err == nil {
		s.conn = conn
	}
	return err
}

func overhear(stderr *os.File) (words func() []byte) {
	said := make(chan []byte, 1)
	go func() {
		// The rest is left in the pipe, where it stops a guest that floods it.
		text, _ := io.ReadAll(io.LimitReader(stderr, maxWords))
		said <- bytes.TrimSpace(text)
	}()
	return func() []byte {
		_ = stderr.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		return <-said
	}
}

// reapUntil collects every process that ends, and says how the given one did.
func reapUntil(pid int) unix.WaitStatus {
	for {
		var status unix.WaitStatus
		if ended, err := unix.Wait4(-1, &status, unix.WALL, nil); ended == pid || errors.Is(err, unix.ECHILD) {
			return status
		}
	}
}

func describe(status unix.WaitStatus) string {
	if status.Signaled() {
		return "signal: " + status.Signal().String()
	}
	return "status " + strconv.Itoa(status.ExitStatus())
}

// alive fails once the sentry has closed its end, as a dying one does before it is reaped.
func (s *sentry) alive() error {
	conn, err := s.conn.SyscallConn()
	if err != nil {
		return err
	}
	var events int
	if err := conn.Control(func(fd uintptr) { events, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0) }); err != nil || events > 0 {
		return errors.New("gVisor has ended")
	}
	return nil
}

// refused is the sentry's own answer that a call failed.
type refused string

func (r refused) Error() string { return string(r) }

// call makes a call of gVisor's control protocol: JSON, with files alongside.
func call[Arg any](s *sentry, method string, arg Arg, files ...*os.File) error {
	request, err := json.Marshal(struct {
		Method string `json:"method"`
		Arg    Arg    `json:"arg"`
	}{"containerManager." + method, arg})
	if err != nil {
		return err
	}
	var answer struct {
		Success bool   `json:"success"`
		Err     string `json:"err"`
	}
	if err = say(s.conn, request, files...); err == nil {
		err = json.NewDecoder(io.LimitReader(s.conn, maxSentryAnswer)).Decode(&answer)
	}
	if err == nil && !answer.Success {
		err = refused(answer.Err)
	}
	if err != nil {
		return fmt.Errorf("gVisor's %s: %w", method, err)
	}
	return nil
}
