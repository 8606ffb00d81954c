// Package netns keeps the traffic of tests and benchmarks on the machine. Enter moves
// a process into a network namespace with no route out, and a Host is a second
// namespace beside it that stands in for the internet.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// marker is the environment variable that holds the ID of the namespace that Enter
// made or, while it does so, the word leaving and the ID of the one before.
const (
	marker  = "ROUSE_TEST_NETNS"
	leaving = "leaving "
)

// kept are the capabilities that an ordinary user has inside: enough to make a Host
// and to listen on its low ports, and none that overrides a file's permissions.
const kept = "-all,+net_admin,+sys_admin,+net_bind_service"

// Fetch does something that needs the outside, and leaves the result on disk.
type Fetch func(context.Context) error

// Enter runs the fetches, and then runs the program again from its start in a new
// network namespace that has only loopback. There, and in child processes, it returns
// at once. So call it before anything that should happen once.
//
// The process keeps its ID, user, arguments and open files, and so its signals and
// exit code. What it mounts stays its own. An ordinary user also gets a user namespace.
func Enter(fetches ...Fetch) error {
	own, err := ownID()
	if err != nil {
		return err
	}
	switch before, moved := strings.CutPrefix(os.Getenv(marker), leaving); {
	case !moved && before == own:
		return nil
	case moved && before != own:
		return errors.Join(settle(), os.Setenv(marker, own))
	}
	for _, fetch := range fetches {
		if err := fetch(context.Background()); err != nil {
			return err
		}
	}
	args := []string{"unshare", "--net", "--mount"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-current-user", "--keep-caps", "setpriv", "--inh-caps="+kept, "--ambient-caps="+kept)
	}
	unshare, lookErr := exec.LookPath(args[0])
	self, err := os.Executable()
	if err = errors.Join(lookErr, err, os.Setenv(marker, leaving+own)); err == nil {
		err = syscall.Exec(unshare, append(append(args, "--", self), os.Args[1:]...), os.Environ())
	}
	return fmt.Errorf("enter a network namespace: %w", err)
}

// Main is the TestMain of a package whose tests need nothing else.
func Main(m *testing.M) {
	if err := Enter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Check returns an error unless Enter has put this process in a namespace.
func Check() error {
	own, err := ownID()
	if err == nil && os.Getenv(marker) != own {
		return errors.New("this must run in a network namespace of its own: call netns.Enter first")
	}
	return err
}

// Disown keeps what Enter granted an ordinary user from the programs that this thread
// starts. The caller has locked the thread, and never unlocks it.
func Disown() error {
	return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
}

func ownID() (string, error) { return os.Readlink("/proc/thread-self/ns/net") }

// settle brings loopback up in a namespace that is new, as it makes sure.
func settle() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return fmt.Errorf("the network namespace is not new: %s is up", link.Attrs().Name)
		}
	}
	return netlink.LinkSetUp(loopback())
}

func loopback() netlink.Link { return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}} }
