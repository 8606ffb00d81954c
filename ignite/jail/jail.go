// Package jail runs a VMM confined: as a user that is never root and has no
// capabilities, in its own user, mount, PID, network, IPC and UTS namespaces,
// under a seccomp filter, on a root that holds only the system's programs and
// libraries, read-only. It reaches its own files through descriptors alone.
//
// Start runs a launcher in the new namespaces, and the launcher calls Enter.
package jail

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Launcher is the os.Args[0] at which the launcher program must call Enter.
const Launcher = "rouse-jail"

// nobody is the user and group inside the jail, and outside when we are root.
const nobody = 65534

// Spec describes a confined process. Descriptors are numbered as it sees them.
type Spec struct {
	// Args are the program, which must be under /usr, and its arguments.
	Args []string
	// LockFD is a file that the process holds a POSIX lock on for its life.
	LockFD int
	// Copies are descriptors to copy into files at the jail's root.
	Copies []Copy
	// KVM adds /dev/kvm.
	KVM bool
	// MaxFileSize is how far the process can grow a file.
	MaxFileSize uint64
}

// Copy is a file for a program that can only be given a path.
type Copy struct {
	FD   int
	Path string
}

// Command returns the command that runs spec with files as descriptors 3 and up.
// The process has its own session, and outlives its parent.
//
// QEMU opens its memory file read-write even to map it privately, and that file
// is shared between sandboxes. So in the jail, an open with just O_RDWR does not
// happen, and gives descriptor 0: set Stdin to the file, opened read-only.
func Command(launcher *os.File, spec Spec, files []*os.File) (*exec.Cmd, error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	root := uid == 0
	if root {
		uid, gid = nobody, nobody
		var kvm unix.Stat_t
		if spec.KVM && unix.Stat("/dev/kvm", &kvm) == nil && kvm.Gid != 0 {
			gid = int(kvm.Gid)
		}
	}
	return &exec.Cmd{
		// By descriptor, since the new user may be unable to reach its folder.
		Path:       fmt.Sprintf("/proc/self/fd/%d", 3+len(files)),
		Args:       []string{Launcher, string(encoded)},
		Env:        []string{"GOMAXPROCS=1"},
		Dir:        "/",
		ExtraFiles: append(slices.Clip(files), launcher),
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true,
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
				unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: gid, Size: 1}},
			// Only root can shed its groups. A user keeps them, kvm included.
			GidMappingsEnableSetgroups: root,
			Credential:                 &syscall.Credential{Uid: nobody, Gid: nobody, NoSetGroups: !root},
			AmbientCaps:                []uintptr{unix.CAP_SYS_ADMIN},
		},
	}, nil
}
