package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/splice"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

func TestTunnelDeliversAReplyThatFollowsAHalfClose(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	_, local := r.forward(sb, slowSumPort)
	r.wantLateReply(r.connect(local[0]))
	// The router serves the same, under a host that needs no DNS.
	r.wantLateReply(r.dial(r.clientAt("http://"+r.Listen, r.Token), sb, slowSumPort))
	r.awaitInFlight(sb, 0)
}

func TestTunnelsDoNotHoldEachOtherUp(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	_, local := r.forward(sb, testbed.AppPort)
	download := func() *net.TCPConn {
		conn := r.connect(local[0])
		_, err := io.WriteString(conn, "GET /bytes?n=99999999999 HTTP/1.1\r\nHost: app\r\n\r\n")
		r.Check(err)
		_, err = io.CopyN(io.Discard, conn, 16<<10)
		r.Check(err)
		return conn
	}
	steady, unread := r.connect(local[0]), download()
	for i := range 50 {
		splice.Reset(download(), nil)
		wantText(t, r.ask(steady, "/count"), fmt.Sprint(i+1))
	}
	wantText(t, r.askOnce(local[0], "/count"), "51")
	wantText(t, runScript(r.T, sb, "echo alive"), "alive\n")
	r.awaitInFlight(sb, 2)
	_, err := io.CopyN(io.Discard, unread, 16<<20)
	r.Check(err)
}

func TestPortForwardWakesAndIsActivityOnlyWhileConnected(t *testing.T) {
	needs.Programs(t, "curl")
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	r.Park(sb)
	cli, local := r.forward(sb, testbed.AppPort)
	r.wantStatus(sb, api.StatusRunning)

	held := r.connect(local[0])
	wantText(t, r.ask(held, "/count"), "1")
	r.Run("set", sb, "--idle-ttl", "1s")
	time.Sleep(3 * time.Second)
	wantText(t, r.ask(held, "/count"), "2")
	r.Check(held.Close())
	r.AwaitStatus(sb, api.StatusParked)

	r.Run("rename", sb, "forwarded-"+sb)
	got := testbed.Capture(exec.CommandContext(t.Context(), "curl", "-sS", "--noproxy", "*", "http://"+local[0]+"/count"))
	wantText(t, got.Stdout+got.Stderr, "3")

	r.Run("set", sb, "--idle-ttl", "none")
	held = r.connect(local[0])
	wantText(t, r.ask(held, "/count"), "4")
	cli.signal(os.Interrupt)
	cli.finish(0)
	r.wantReset(held)
	r.awaitInFlight(sb, 0)
}

// parkBusyTunnels parks a sandbox again and again under a download that never ends.
func parkBusyTunnels(t *testing.T, parks int) {
	t.Helper()
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	cli, local := r.forward(sb, chattyPort, testbed.AppPort)
	for i := range parks {
		busy, quiet := r.connect(local[0]), r.dial(r.Client, sb, testbed.AppPort)
		_, err := io.CopyN(io.Discard, busy, 1024)
		r.Check(err)
		op, err := r.Client.Park(t.Context(), sb, api.ParkRequest{}, "")
		r.Check(err)
		r.wantReset(busy)
		r.wantCut(quiet, "the sandbox was parked or stopped")
		r.Done(op, nil)
		wantText(t, r.askOnce(local[1], "/count"), fmt.Sprint(i+1))
		wantText(t, runScript(r.T, sb, "echo awake"), "awake\n")
	}
	cli.expect("a connection to port 9001 failed: the tunnel was cut: the sandbox was parked or stopped")
}

func TestAParkEndsBusyTunnelsWithAnError(t *testing.T) { parkBusyTunnels(t, 2) }

func TestPortForwardOutlivesRestartsAndEndsWithItsSandbox(t *testing.T) {
	r := ownTunnels(t, "--port-wait", "5s")
	request := tunnelBox()
	request.Name = "db"
	sb := r.Create(request).ID
	cli, local := r.forward("db", testbed.AppPort, 1)
	wantText(t, r.askOnce(local[0], "/count"), "1")

	// A connection that comes while the server is away is held.
	r.Check(r.Stop())
	early := r.connect(local[0])
	r.Check(r.Restart(t.Context()))
	wantText(t, r.ask(early, "/count"), "2")

	r.Kill()
	r.wantReset(early)
	r.Check(r.Restart(t.Context()))
	wantText(t, r.askOnce(local[0], "/count"), "3")

	r.wantRefused(local[1])
	cli.expect("portNotListening: nothing in the sandbox listens on port 1")

	// The name's next owner is not what was asked for.
	r.Run("rm", sb)
	r.Create(request)
	r.wantRefused(local[0])
	if got := cli.finish(1); !strings.Contains(got, string(api.CodeRemoved)) {
		t.Errorf("it ended with %q", got)
	}
}

func TestTunnelsRefuseBadCallsWithoutAWake(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(testbed.App()).ID
	// On a port's own host the path is the app's.
	if got := r.Send(r.Request(http.MethodGet, sb, "/v1/sandboxes/echo/ssh", nil)); !strings.Contains(got.Body, `"Target":"/v1/sandboxes/echo/ssh"`) {
		t.Errorf("the app's path gave %d %s", got.Status, got.Body)
	}
	r.Park(sb)
	for _, address := range []string{r.API, "http://" + r.Listen} {
		for _, token := range []string{"", "wrong"} {
			r.wantCode(api.CodeUnauthorized)(r.clientAt(address, token).Dial(t.Context(), sb, testbed.AppPort))
			r.wantCode(api.CodeUnauthorized)(r.clientAt(address, token).DialSSH(t.Context(), sb))
		}
		r.wantCode(api.CodeNotFound)(r.clientAt(address, r.Token).Dial(t.Context(), "no-such-sandbox", 80))
		r.wantCode(api.CodeInvalid)(r.clientAt(address, r.Token).Dial(t.Context(), sb, 0))
	}
	c := newContract(t, r.T)
	c.refused(api.CodeInvalid, "Upgrade", "GET /v1/sandboxes/"+sb+"/tunnel/8080", "")
	c.refused(api.CodeInvalid, "Upgrade", "GET /v1/sandboxes/"+sb+"/ssh", "")
	c.refused(api.CodeInvalid, "port", "POST /v1/sandboxes/"+sb+"/tunnel/65536", "")
	c.call(http.StatusOK, "GET /v1/sandboxes/"+sb+"/ssh/host-key", "")

	for _, spec := range []string{"0", "http", "80:", "1:2:3", "70000:80"} {
		wantExit(t, r.T, 2, "from 1 to 65535", "port-forward", sb, spec)
	}
	wantExit(t, r.T, 1, "address already in use; LOCAL:80 takes another", "port-forward", sb, strings.TrimPrefix(r.Listen, "127.0.0.1:")+":80")
	r.wantStatus(sb, api.StatusParked)

	c.call(http.StatusOK, "POST /v1/sandboxes/"+sb+"/tunnel/8080", "")
	r.wantStatus(sb, api.StatusRunning)
}

func TestATunnelThatDialsAheadServesWhoeverSpeaksFirst(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	ahead := func(port uint16) *api.Tunnel {
		tunnel, err := r.Client.DialAhead(t.Context(), sb, port)
		r.Check(err)
		t.Cleanup(func() { _ = tunnel.Close() })
		return tunnel
	}
	r.Park(sb)
	wantText(t, r.ask(ahead(testbed.AppPort), "/count"), "1")
	r.wantLateReply(ahead(slowSumPort))

	// Nothing listens yet, and the server that comes speaks first.
	const latePort = 7099
	late := ahead(latePort)
	runScript(r.T, sb, fmt.Sprintf("echo banner | timeout 60 nc -l -p %d >/dev/null 2>&1 &", latePort))
	banner := make([]byte, len("banner"))
	_, err := io.ReadFull(late, banner)
	r.Check(err)
	wantText(t, string(banner), "banner")
}
