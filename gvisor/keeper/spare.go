package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/unixsock"
)

// Assignment describes a sandbox.
type Assignment struct {
	// Disk names its ext4 file, in its folder.
	Disk    string
	Address netip.Addr
	NIC     bool
}

// Leash is roused's hold on a spare, which ends if that is closed:
//
//	keeper: an answer, once its sentry waits
//	roused: an Assignment, with the sandbox's folder
//	keeper: an answer, with the channel, once it takes orders
type Leash struct{ conn *net.UnixConn }

// Start has start run a keeper, in a session of its own, and return its process ID. program
// calls Main. After an error, the caller ends any process that start has made.
func Start(ctx context.Context, spec Spec, program *os.File, start func(*exec.Cmd) (pid int, err error)) (Leash, error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return Leash{}, err
	}
	conn, theirs, err := socketPair()
	if err != nil {
		return Leash{}, err
	}
	stage, namespace := stageKeeper, uintptr(unix.CLONE_NEWPID)
	if spec.User != nil {
		stage, namespace = stageUnmapped, unix.CLONE_NEWUSER
	}
	cmd := command(stage, string(encoded), theirs, program)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: namespace | unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	pid, err := start(cmd)
	if err = errors.Join(err, theirs.Close()); err == nil && spec.User != nil {
		if err = spec.User.mapIDs(ctx, pid); err == nil {
			err = say(conn, []byte(done))
		}
	}
	if err == nil {
		_, err = await(ctx, conn)
	}
	if err != nil {
		return Leash{}, errors.Join(err, conn.Close())
	}
	return Leash{conn}, nil
}

func command(stage, spec string, files ...*os.File) *exec.Cmd {
	return &exec.Cmd{Path: fdPath(programFD), Args: []string{Name, stage, spec}, Env: []string{"GOMAXPROCS=2"}, Dir: "/", ExtraFiles: files}
}

// Assign gives the keeper a sandbox's folder. Its guest does not run before an Order.
func (l Leash) Assign(ctx context.Context, dir string, assignment Assignment) (Channel, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return Channel{}, err
	}
	defer folder.Close()
	text, _ := json.Marshal(assignment)
	if err := say(l.conn, text, folder); err != nil {
		return Channel{}, err
	}
	return channelOf(await(ctx, l.conn))
}

// Close may be repeated.
func (l Leash) Close() { _ = l.conn.Close() }

// takeAssignment starts all that comes before the guest runs, and returns the control socket.
func (k *keeper) takeAssignment(leash *net.UnixConn) (control *net.UnixListener, err error) {
	text, files, err := hear(leash)
	if err != nil || len(files) != 1 || json.Unmarshal(text, &k.Assignment) != nil {
		return nil, errors.New("roused has let go of this spare")
	}
	k.dir = files[0]
	// It is never closed, which would end the lock.
	lock, err := unix.Open(k.path(LockFile), unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, os.NewSyscallError("open "+LockFile, err)
	}
	if err := unix.FcntlFlock(uintptr(lock), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return nil, fmt.Errorf("another keeper runs this sandbox: %w", err)
	}
	if err := k.mountBehindGate(); err != nil {
		return nil, err
	}
	_ = os.Remove(k.path(KilledFile))
	control, err = k.listen(ControlSocket)
	return control, errors.Join(err, k.connect())
}

func (k *keeper) listen(name string) (*net.UnixListener, error) {
	file, err := unixsock.ListenFile(k.path(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	unixListener, _ := listener.(*net.UnixListener)
	return unixListener, err
}
