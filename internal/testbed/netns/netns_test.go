package netns

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestMain(m *testing.M) { Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestThereIsNoRouteOut(t *testing.T) {
	must(t, Check())
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	must(t, err)
	for _, route := range routes {
		if route.LinkIndex != loopback().Attrs().Index {
			t.Errorf("there is a route %v", route)
		}
	}
}

func TestAHostIsReachedAtAnAddressThatIsNotOursUntilItCloses(t *testing.T) {
	h, err := NewHost()
	must(t, err)
	addr, err := h.NewAddress()
	must(t, err)
	address := netip.AddrPortFrom(addr, 80).String()
	if _, err := net.Listen("tcp", address); !errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Errorf("listening on its address here gave %v", err)
	}
	listener, err := h.Listen(address)
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", address)
	must(t, err)
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	_, err = io.WriteString(server, "hello")
	must(t, errors.Join(err, server.Close()))
	if got, err := io.ReadAll(client); string(got) != "hello" {
		t.Errorf("read %q, %v", got, err)
	}
	must(t, h.Close())
	if _, err := netlink.RouteGet(addr.AsSlice()); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("a route to it after Close: %v", err)
	}
}

// again runs a copy of this program, which does not know that it is inside.
func again(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	dir := t.TempDir()
	must(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.WriteFile(dir+"/test", self, 0o755)))
	cmd := exec.CommandContext(t.Context(), dir+"/test", args...)
	cmd.Env, cmd.Dir = append(os.Environ(), marker+"="), "/"
	return cmd
}

func TestAnOrdinaryUserGetsTheSame(t *testing.T) {
	cmd := again(t, "-test.v", "-test.run=NoRouteOut|HostIsReached")
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	}
	if out, err := cmd.CombinedOutput(); err != nil || strings.Count(string(out), "--- PASS") != 2 {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestFlagsAndTheExitCodePassThrough(t *testing.T) {
	if out, err := again(t, "-test.list=NoRoute").Output(); string(out) != "TestThereIsNoRouteOut\n" {
		t.Errorf("the list is %q, %v", out, err)
	}
	cmd := again(t, "-no-such-flag")
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 2 {
		t.Errorf("a bad flag gave %v", err)
	}
}

func TestAMarkerFromElsewhereIsNotBelieved(t *testing.T) {
	cmd := again(t, "-test.run=NoRouteOut")
	cmd.Env = append(cmd.Env, marker+"="+leaving+"net:[1]")
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "is not new") {
		t.Errorf("%v:\n%s", err, out)
	}
}
