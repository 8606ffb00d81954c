package cli

import (
	"context"
	"os"
	"os/exec"
	"syscall"
)

const userNamespaceFix = "as root, `sysctl user.max_user_namespaces=15000 kernel.unprivileged_userns_clone=1`; " +
	"on Ubuntu also kernel.apparmor_restrict_unprivileged_userns=0; in a container, allow them in its seccomp profile"

// tryUserNamespace starts a program in the namespaces that confine a VMM. Settings
// alone cannot tell: seccomp and AppArmor may each forbid it too.
func tryUserNamespace(ctx context.Context) error {
	probe := exec.CommandContext(ctx, "/bin/true")
	probe.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET,
		// Unlike a clone flag, this makes the child use a capability, to remount its root.
		Unshareflags: syscall.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	return probe.Run()
}
