// Package keeper is the first process of a gVisor sandbox on the host. It mounts the
// sandbox's disk, runs runsc, carries the NIC, and takes the driver's commands.
//
// It has its own mount, PID and network namespaces. So nothing that it mounts or
// starts is seen by the host or outlives it, and it can outlive roused.
package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sync/errgroup"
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

// The named pipes in a sandbox's folder that carry its channel.
const (
	ToGuest   = "channel.in"
	FromGuest = "channel.out"
)

// The keeper's descriptors.
const (
	lockFD = 3 + iota
	controlFD
	nicFD
	programFD
)

// Spec describes a sandbox.
type Spec struct {
	// Runsc is the program's real path.
	Runsc string
	// Dir is the sandbox's folder, Disk its ext4 file, and Image its EROFS file.
	Dir, Disk, Image string
	Memory           int64
	Address          netip.Addr
	NIC              bool
	Cgroup           cgroup.Group
}

// Files are what a keeper inherits.
type Files struct {
	// Lock is a file that it holds a POSIX lock on for its life.
	Lock *os.File
	// Control and NIC are listening sockets.
	Control, NIC *os.File
	// Program calls Main.
	Program *os.File
}

// Command returns the command that runs a keeper, in a session of its own.
func Command(spec Spec, files Files) (*exec.Cmd, error) {
	encoded, err := json.Marshal(spec)
	return &exec.Cmd{
		Path:       fdPath(programFD),
		Args:       []string{Name, string(encoded)},
		Env:        []string{"GOMAXPROCS=2"},
		Dir:        "/",
		ExtraFiles: []*os.File{files.Lock, files.Control, files.NIC, files.Program},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET,
		},
	}, err
}

func fdPath(fd uintptr) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

type keeper struct {
	Spec
	disk *os.File // the top of the mounted disk
	nic  *nic
	// ended gets the reason for the keeper to end.
	ended chan error

	// The rest belongs to the loop that takes commands.
	sentry *sentry // nil until it runs
	paused bool
	hungUp bool
}

// Main returns once the sandbox has ended, and says why.
func Main() error {
	// No other goroutine may take the main thread into the sandbox's cgroups.
	runtime.LockOSThread()
	k := &keeper{ended: make(chan error, 3)}
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &k.Spec) != nil || os.Getpid() != 1 {
		return errors.New("the keeper takes one specification, and roused starts it")
	}
	for fd := lockFD; fd <= programFD; fd++ {
		unix.CloseOnExec(fd)
	}
	if err := unix.FcntlFlock(lockFD, unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return fmt.Errorf("another keeper runs this sandbox: %w", err)
	}
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	unix.Umask(0o022)
	control, err := net.FileListener(os.NewFile(controlFD, "control"))
	if err != nil {
		return err
	}
	var steps errgroup.Group
	steps.Go(k.buildRoot)
	steps.Go(func() error { return makeLinks(k.Address, k.NIC) })
	if err := steps.Wait(); err != nil {
		return err
	}
	if k.NIC {
		if k.nic, err = openNIC(); err != nil {
			return fmt.Errorf("open the NIC: %w", err)
		}
	}
	go func() { k.ended <- k.serve(control) }()
	return <-k.ended
}
