package e2e

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func (r tunnelRig) wantNoListener(address string) {
	r.t.Helper()
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		r.t.Errorf("%s gave %v, and should have no listener", address, err)
	}
}

func (r tunnelRig) occupy(address string) net.Listener {
	r.t.Helper()
	listener, err := net.Listen("tcp", address)
	r.Check(err)
	r.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

// otherLoopback is the same port at an address of the host that is not 127.0.0.1.
func otherLoopback(address string) string { return "127.0.0.2:" + portOf(address) }

func TestAPublishedPortWakesItsSandbox(t *testing.T) {
	r := sharedTunnels(t)
	app, sum := testbed.FreeAddress(), testbed.FreeAddress()
	request := tunnelBox()
	request.Ports = []api.Port{{Port: testbed.AppPort, Publish: portOf(app)}, {Port: slowSumPort, Publish: sum, NoWake: true}}
	sb := r.Create(request).ID
	r.wantNoListener(otherLoopback(app))
	r.wantLateReply(r.connect(sum))

	r.Park(sb)
	r.wantRefused(sum)
	r.wantStatus(sb, api.StatusParked)
	held := r.connect(app)
	wantText(t, r.ask(held, "/count"), "1")

	r.Run("set", sb, "--idle-ttl", "1s")
	time.Sleep(3 * time.Second)
	wantText(t, r.ask(held, "/count"), "2")
	r.Check(held.Close())
	r.AwaitStatus(sb, api.StatusParked)

	// The connection is held until the app has started again.
	r.Run("set", sb, "--idle-ttl", "none")
	r.Run("wake", sb)
	r.ParkCold(sb)
	wantText(t, r.askOnce(app, "/count"), "1")
}

func TestPublishedPortsFollowTheirSandbox(t *testing.T) {
	r := sharedTunnels(t)
	first, second := testbed.FreeAddress(), testbed.FreeAddress()
	sb := r.Create(tunnelBox()).ID
	r.Run("ports", "open", sb, "8080:publish="+first)
	held := r.connect(first)
	wantText(t, r.ask(held, "/count"), "1")

	// Neither other changes nor a refused one touch it.
	r.Run("ports", "open", sb, "80")
	taken := r.occupy(testbed.FreeAddress()).Addr().String()
	r.fails(api.CodeInUse, taken, "ports open", sb, "8080:publish="+second, "9000:publish="+taken)
	r.wantNoListener(second)
	wantText(t, r.ask(held, "/count"), "2")
	wantText(t, r.askOnce(first, "/count"), "3")

	r.Run("ports", "open", sb, "8080:publish="+second)
	r.wantReset(held)
	r.wantNoListener(first)
	r.Run("ports", "open", sb, "8080:publish=0.0.0.0:"+portOf(second))
	wantText(t, r.askOnce(otherLoopback(second), "/count"), "4")

	child := r.Sandbox(r.Done(r.Client.Fork(t.Context(), sb, api.ForkRequest{}, "")).Children[0].SandboxID)
	r.RemoveLater(child.ID)
	r.fails(api.CodeAlreadyExists, sb, "ports open", child.ID, "8080:publish="+second)
	held = r.connect(second)
	wantText(t, r.ask(held, "/hostname"), sb)
	r.Run("rm", sb)
	r.wantReset(held)
	r.wantNoListener(second)

	r.Run("ports", "open", child.ID, "8080:publish="+second)
	wantText(t, r.askOnce(second, "/hostname"), child.ID)
	r.Run("ports", "close", child.ID, "8080")
	r.wantNoListener(second)
}

func TestATakenHostPortLeavesNothingBehindAndARestartWaitsForOne(t *testing.T) {
	r := ownTunnels(t)
	r.NeedApp()
	free, wanted := testbed.FreeAddress(), testbed.FreeAddress()
	squatter := r.occupy(wanted)
	line := fmt.Sprintf("new --name db --image %s --memory 128m --port 80:publish=%s --port 8080:publish=", testbed.AppImage, free)
	r.fails(api.CodeInUse, wanted, line+wanted)
	r.fails(api.CodeInUse, r.Listen, line+r.Listen)
	// The tests' network has no such address.
	r.fails(api.CodeInvalid, "not one of the host's addresses", line+"192.0.2.1:15432")
	r.wantNoListener(free)
	info, err := r.Client.Info(t.Context())
	if events := r.Run("--json", "events"); err != nil || info.Reserved != (api.Resources{}) || events != "[]\n" {
		t.Errorf("the refusals left %+v and %s: %v", info.Reserved, events, err)
	}

	r.Check(squatter.Close())
	r.Run(strings.Fields(line + wanted)...)
	wantText(t, r.askOnce(wanted, "/count"), "1")
	r.Kill()
	r.Check(r.Restart(t.Context()))
	wantText(t, r.askOnce(wanted, "/count"), "2")

	r.Check(r.Stop())
	squatter = r.occupy(wanted)
	r.Check(r.Restart(t.Context()))
	r.sees("must wait for its address.*"+wanted, "events db")
	r.Run("rename", "db", "db2")
	r.Check(squatter.Close())
	r.Eventually("the address is taken back", func() bool {
		conn, err := net.Dial("tcp", wanted)
		return err == nil && conn.Close() == nil
	})
	wantText(t, r.askOnce(wanted, "/count"), "3")
}
