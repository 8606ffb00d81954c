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
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	containerID = "sandbox"
	// pipeSize is how much of the channel can be under way in each direction.
	pipeSize = 256 << 10
	// maxWords bounds what is kept of the output of runsc and the agent.
	maxWords = 2 << 10
	// maxSentryAnswer bounds what a sentry can make us hold, outside its cgroup.
	maxSentryAnswer = 1 << 20
)

// sentry is gVisor's kernel, running a guest. It is spoken to directly, since each run
// of runsc would add more to a park or a warm wake than all the rest of it takes.
type sentry struct {
	pid  int
	conn *net.UnixConn
}

// start returns once the guest runs.
func (k *keeper) start(restore bool) (*sentry, error) {
	args := append([]string(nil), flags...)
	if k.NIC {
		args = append(args, "--network-proxy-path="+nicSocket)
	}
	if restore {
		args = append(args, "restore", "--image-path="+stateDir)
	} else {
		args = append(args, "run")
	}
	cmd := &exec.Cmd{
		Path: filepath.Join(binDir, filepath.Base(k.Runsc)), Dir: workDir, Env: []string{},
		Args: append(append([]string{"runsc"}, args...), "--detach", "--bundle="+workDir, "--pid-file="+pidFile, containerID),
	}
	words, err := runWithChannel(cmd, k.Cgroup.Start)
	if err != nil {
		return nil, fmt.Errorf("runsc: %w: %s", err, words())
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return nil, err
	}
	s := new(sentry)
	if s.pid, err = strconv.Atoi(string(text)); err != nil {
		return nil, err
	}
	go func() { k.ended <- fmt.Errorf("gVisor ended with %s %s", reapUntil(s.pid), words()) }()
	if s.conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: runscDir + "/runsc-" + containerID + ".sock"}); err != nil {
		return nil, err
	}
	return s, nil
}

// runWithChannel runs runsc with the channel as the guest's standard input and output.
// words gives, once all have ended, the start of their standard error.
func runWithChannel(cmd *exec.Cmd, start func(*exec.Cmd) error) (words func() []byte, err error) {
	// We hold both ends of each pipe for good, so that to the guest it never ends.
	in, inErr := openPipe(ToGuest, unix.O_RDWR)
	_, holdErr := openPipe(FromGuest, unix.O_RDWR)
	out, outErr := openPipe(FromGuest, unix.O_WRONLY)
	stderr, theirs, err := os.Pipe()
	if err := errors.Join(inErr, holdErr, outErr, err); err != nil {
		return func() []byte { return nil }, err
	}
	said := make(chan []byte, 1)
	go func() {
		// The rest is left in the pipe, where it stops a guest that floods it.
		text, _ := io.ReadAll(io.LimitReader(stderr, maxWords))
		said <- bytes.TrimSpace(text)
	}()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.NewFile(uintptr(in), ToGuest), os.NewFile(uintptr(out), FromGuest), theirs
	if err = errors.Join(start(cmd), theirs.Close()); err == nil {
		err = cmd.Wait()
	}
	return func() []byte {
		_ = stderr.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		return <-said
	}, err
}

func openPipe(name string, mode int) (int, error) {
	fd, err := unix.Open(filepath.Join(stateDir, name), mode|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, pipeSize)
	}
	return fd, os.NewSyscallError("open the channel", err)
}

// reapUntil collects every process that ends, and says how the given one did.
func reapUntil(pid int) string {
	for {
		var status unix.WaitStatus
		switch ended, err := unix.Wait4(-1, &status, unix.WALL, nil); {
		case ended == pid && status.Signaled():
			return "signal: " + status.Signal().String()
		case ended == pid:
			return "status " + strconv.Itoa(status.ExitStatus())
		case errors.Is(err, unix.ECHILD):
			return "no status"
		}
	}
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

// saveOptions are what `runsc checkpoint --leave-running` sends.
type saveOptions struct {
	Metadata struct {
		Compression string `json:"compression"`
	} `json:"metadata"`
	SkipZeroPages bool `json:"app_mf_exclude_committed_zero_pages"`
	HavePagesFile bool `json:"have_pages_file"`
	Resume        bool
}

// save makes new files, since the old ones may be shared, or still loading.
func (s *sentry) save() error {
	var fds []int
	for _, name := range []string{StateFile, IndexFile, PagesFile} {
		path := filepath.Join(stateDir, name)
		_ = os.Remove(path)
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
		if err != nil {
			return err
		}
		defer file.Close()
		fds = append(fds, int(file.Fd()))
	}
	options := &saveOptions{SkipZeroPages: true, HavePagesFile: true, Resume: true}
	options.Metadata.Compression = "none"
	return s.call("Checkpoint", options, fds...)
}

// call makes a call of gVisor's control protocol: JSON, with files alongside.
func (s *sentry) call(method string, arg *saveOptions, fds ...int) error {
	request, err := json.Marshal(struct {
		Method string       `json:"method"`
		Arg    *saveOptions `json:"arg"`
	}{"containerManager." + method, arg})
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	var answer struct {
		Success bool   `json:"success"`
		Err     string `json:"err"`
	}
	if _, _, err = s.conn.WriteMsgUnix(request, rights, nil); err == nil {
		err = json.NewDecoder(io.LimitReader(s.conn, maxSentryAnswer)).Decode(&answer)
	}
	if err == nil && !answer.Success {
		err = errors.New(answer.Err)
	}
	if err != nil {
		return fmt.Errorf("gVisor's %s: %w", method, err)
	}
	return nil
}
