// Package keeper is the first process of a gVisor sandbox on the host. It runs runsc,
// mounts the sandbox's disk, carries the NIC, and takes the driver's commands.
//
// It has its own mount, PID and network namespaces. So nothing that it mounts or
// starts is seen by the host or outlives it, and it can outlive roused.
//
// It starts as a spare: it knows an image and a size, and has a sentry that has run
// nothing. A spare ends with roused. An Assignment makes it one sandbox's, for good.
package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/gvisor/cgroup"
)

// Name is the os.Args[0] at which a program must call Main.
const Name = "rouse-keeper"

// The files of a memory image in a sandbox's folder: runsc's three, and the agent, which it maps.
const (
	StateFile = "checkpoint.img"
	IndexFile = "pages_meta.img"
	PagesFile = "pages.img"
	AgentFile = "memory.agent"
)

// The files that a keeper makes in its sandbox's folder.
const (
	// LockFile is under its POSIX lock for the rest of its life.
	LockFile      = "keeper.lock"
	ControlSocket = "control.sock"
	NICSocket     = "nic.sock"
	// KilledFile is there if the host killed gVisor for want of memory.
	KilledFile = "keeper.oom"
)

// UnrunFile is what the driver may put in the folder, and a keeper removes before a guest can run.
const UnrunFile = "keeper.unrun"

// The descriptors that it inherits.
const (
	leashFD = 3 + iota
	programFD
	launcherFD // an ordinary user's only
)

// The stages of the program. An ordinary user's passes through them all, and root's starts at the last.
const (
	stageUnmapped = "unmapped"
	stageLauncher = "launcher"
	stageKeeper   = "keeper"
)

// Spec is what a spare knows.
type Spec struct {
	// Runsc is the program's real path, Agent the guest's PID 1, and Image an EROFS file.
	Runsc, Agent, Image string
	Memory              int64
	Cgroup              cgroup.Group
	// User is nil for root.
	User *User
}

func fdPath(fd uintptr) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

type keeper struct {
	Spec
	Assignment
	dir     *os.File                // the sandbox's folder
	disk    atomic.Pointer[os.File] // the top of the mounted disk
	barrier int                     // a mount, for the disk
	nic     *nic
	link    *os.File // the sentry's end of the NIC, until it has that
	sentry  *sentry

	mounted chan error

	// starting is held until a start has been answered, since the answer says whether the guest ran.
	starting sync.Mutex

	// The rest belongs to the loop that takes commands.
	tried   bool // to start
	started bool
	paused  bool
	hungUp  bool
}

// path names a file in the sandbox's folder, which the keeper's own mounts may hide.
func (k *keeper) path(name string) string { return fdPath(k.dir.Fd()) + "/" + name }

// Main returns once the sandbox has ended, and says why.
func Main() error {
	var spec Spec
	if len(os.Args) != 3 || json.Unmarshal([]byte(os.Args[2]), &spec) != nil {
		return errors.New("the keeper takes a stage and a specification, and roused starts it")
	}
	switch stage := os.Args[1]; {
	case stage == stageUnmapped:
		return awaitIDs()
	case stage == stageLauncher && spec.User != nil:
		return launch(*spec.User)
	case stage == stageKeeper && os.Getpid() == 1:
		return (&keeper{Spec: spec, mounted: make(chan error, 1)}).keep()
	}
	return errors.New("the keeper is PID 1 of a namespace, and roused starts it")
}

func (k *keeper) keep() error {
	for fd := leashFD; fd <= launcherFD; fd++ {
		unix.CloseOnExec(fd)
	}
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	unix.Umask(0o022)
	leash, err := connOf(leashFD)
	if err != nil {
		return err
	}
	if err = k.buildRoot(); err == nil {
		k.sentry, err = k.createSentry()
	}
	_ = unix.Close(programFD)
	if err := answer(leash, err); err != nil {
		return err
	}
	failed, assigned := make(chan error, 1), make(chan struct{})
	go func() {
		control, err := k.takeAssignment(leash)
		if err = answer(leash, err, k.sentry.channel...); err == nil {
			_ = leash.Close()
			close(assigned)
			err = k.serve(control)
		}
		failed <- err
	}()
	select {
	case err := <-failed:
		return err
	case status := <-k.sentry.ended:
		k.starting.Lock()
		select {
		case <-assigned:
			k.noteKill(status)
		default:
		}
		return fmt.Errorf("gVisor ended with %s %s", describe(status), k.sentry.words())
	}
}

// noteKill blames memory only for an end by SIGKILL, the sentry's own or its PID 1's. The
// cgroup's count alone would not do: it includes processes that the guest lost long ago.
func (k *keeper) noteKill(status unix.WaitStatus) {
	killed := status.Signal() == unix.SIGKILL || status.ExitStatus() == 128+int(unix.SIGKILL)
	if killed && k.Cgroup.RanOutOfMemory() {
		_ = os.WriteFile(k.path(KilledFile), nil, 0o600)
	}
}
