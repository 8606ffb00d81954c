package e2e

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/probe"
)

func (w *world) awaitEgress(status api.EgressStatus) {
	w.t.Helper()
	w.Eventually("egress is "+string(status), func() bool {
		info, err := w.Client.Info(w.t.Context())
		return err == nil && info.Egress == status
	})
}

func briefly(request probe.Request) probe.Request {
	request.Wait = time.Second
	return request
}

// recovers waits until an exchange goes well, with no help from the test.
func (g netGuest) recovers(request probe.Request) {
	g.t.Helper()
	g.Eventually(request.Address+" answers again", func() bool { return g.probe(briefly(request)).Error == "" })
}

// The steps share one server, since each new one has to probe for KVM.
func TestNetworkThroughTheLifeOfTheDaemonAndOfRoused(t *testing.T) {
	t.Parallel()
	server := testbed.New(t, "--dns-upstream", testbed.Upstream)
	for _, step := range []struct {
		name string
		run  func(*world)
	}{
		{"a daemon that is killed is replaced", egressIsKilled},
		{"a daemon that hangs stalls no wake and is replaced", egressHangs},
		{"the gate suspends domain rules", egressGateCloses},
		{"adopted guests are connected again", egressAfterACrashOfRoused},
		{"a daemon can run by itself", egressRunsByItself},
		{"a node can have none", egressIsOff},
	} {
		t.Run(step.name, func(t *testing.T) {
			w := newWorld(t, server.For(t))
			step.run(w)
			for id := range strings.FieldsSeq(w.Run("list", "-q")) {
				w.Run("rm", id)
			}
		})
	}
}

func (w *world) signalEgress(signal syscall.Signal) {
	w.t.Helper()
	pids := w.Egress()
	if len(pids) != 1 {
		w.t.Fatalf("the server's egress daemons are %v", pids)
	}
	w.Check(syscall.Kill(pids[0], signal))
}

// waitsOn starts a program that only reads from a silent origin. ended waits until it has given up.
func (g netGuest) waitsOn(silent *origin) (ended func()) {
	g.t.Helper()
	runScript(g.T, g.id, "(wget -qO- http://"+silent.at+"/ || touch /tmp/ended) >/dev/null 2>&1 &")
	g.Eventually("it has asked", func() bool { return strings.HasSuffix(silent.received(), "\r\n\r\n") })
	return func() {
		g.t.Helper()
		g.Eventually("the reader learns of the loss", func() bool { return runScript(g.T, g.id, "ls /tmp | grep -c ended || true") == "1\n" })
	}
}

func egressIsKilled(w *world) {
	address := w.address()
	echo, forbidden := w.serveEcho(address, 7), w.serveEcho(w.address(), 7)
	running, warm := w.guest(allowOut(address)), w.guest(allowOut(address))
	running.gets("ping", keepPing("old", echo.at))
	w.Park(warm.id)
	waited := running.waitsOn(w.serve(address, 9, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))

	w.signalEgress(syscall.SIGKILL)
	waited()
	w.awaitNoneOpen(echo)
	running.recovers(sayPing(echo.at))
	running.fails("", keepPing("old", ""))
	running.fails(dialRefused, sayPing(forbidden.at))
	// A datagram is not sent again, so this shows that the first packet got through.
	udp, _ := w.serveUDPEcho(address, 7)
	warm.gets("ping", overUDP(sayPing(udp)))
	w.untouched(forbidden)
}

func egressHangs(w *world) {
	address := w.address()
	echo := w.serveEcho(address, 7)
	g, sleeper := w.guest(allowOut(address)), w.guest(allowOut(address))
	g.gets("ping", keepPing("old", echo.at))
	w.ParkCold(sleeper.id)
	hung := w.Egress()

	w.signalEgress(syscall.SIGSTOP)
	w.Done(w.Client.Wake(w.t.Context(), sleeper.id, api.WakeRequest{}, ""))
	// The write cannot return while the old daemon still has the connection.
	g.allow(api.NetworkPolicy{})
	if now := w.Egress(); len(now) == 1 && now[0] == hung[0] {
		w.t.Error("the write returned with the hung daemon still there")
	}
	w.awaitNoneOpen(echo)
	sleeper.recovers(sayPing(echo.at))
	g.fails(dialRefused, sayPing(echo.at))
}

func egressGateCloses(w *world) {
	u, address := cliUser{w.T, w.t}, w.address()
	name, web, echo := w.publish("www", address), w.serveWeb(address), w.serveEcho(address, 7)
	policy := allowOut(address)
	policy.AllowOutDomains = []string{name}
	g := w.guest(policy)
	g.gets("served", probe.Request{Keep: "web", Address: web.at, Send: []byte(getText(name, "/a")), Until: "/a\n"})

	u.pipes("gates: {egress_domains: false}", "policy set -")
	w.awaitNoneOpen(web)
	g.fails(dialRefused, getOnce(web.at, name))
	g.resolves(name, "")
	g.gets("ping", sayPing(echo.at))
	u.sees("^deny .*the egress_domains gate is off", "network check", g.id, name+":443")
	u.saves("names.yaml", "deny_out_domains: [a.test]")
	u.fails(api.CodeFeatureOff, "egress_domains", "network set", g.id, "names.yaml")
	u.fails(api.CodeFeatureOff, "egress_domains", "new --network-policy names.yaml")

	u.pipes("gates: {egress_domains: true}", "policy set -")
	g.gets("served", getOnce(web.at, name))
}

func egressAfterACrashOfRoused(w *world) {
	address := w.address()
	echo := w.serveEcho(address, 7)
	g := w.guest(api.NetworkPolicy{})
	g.allow(allowOut(address))
	g.gets("ping", keepPing("old", echo.at))
	removed := w.guest(api.NetworkPolicy{})
	w.Run("rm", removed.id)
	waited := g.waitsOn(w.serve(address, 9, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))

	w.Kill()
	w.awaitNoneOpen(echo)
	w.Args = append(w.Args, "--warm-cache", "0")
	w.Check(w.Restart(w.t.Context()))
	waited()
	udp, _ := w.serveUDPEcho(address, 7)
	g.gets("ping", overUDP(sayPing(udp)))
	w.Park(g.id)
	g.gets("ping", overUDP(sayPing(udp)))
	if depth := w.Sandbox(g.id).LastWake; depth != api.DepthMemory {
		w.t.Errorf("that was a %s wake", depth)
	}
	if next := w.guest(api.NetworkPolicy{}); next.ip == removed.ip {
		w.t.Errorf("%s was given out again", next.ip)
	}
}

func egressRunsByItself(w *world) {
	u, address, socket := cliUser{w.T, w.t}, w.address(), filepath.Join(w.Root, "own.sock")
	name, web := w.publish("www", address), w.serveWeb(address)
	page := getOnce(name+":80", name)
	w.Args = []string{"--egress-socket", socket}
	w.Check(w.Restart(w.t.Context()))

	g := w.guest(allowOut(address))
	g.fails("dial: ", briefly(getOnce(web.at, name)))
	g.allow(allowNames(name))
	u.fails(api.CodeUnavailable, "egress daemon is down", "network log", g.id)
	if got := u.typed("", "doctor"); got.Code != 1 || !strings.Contains(got.Stdout, "the daemon is down") {
		w.t.Errorf("doctor gave %+v", got)
	}
	wantRouterMetrics(w.t, w.T, "rouse_egress_up 0")
	w.untouched(web)

	daemon := w.Program(w.t.Context(), "rouse-egress", "--socket", socket, "--dns-upstream", testbed.Upstream)
	daemon.Stderr = os.Stderr
	w.Check(daemon.Start())
	g.recovers(page)

	// It goes on without roused.
	runScript(w.T, g.id, "(while sleep 0.2; do wget -qO- http://"+name+"/loop; done) >/dev/null 2>&1 &")
	w.Kill()
	before := web.accepted.Load()
	w.Eventually("the guest gets out with roused down", func() bool { return web.accepted.Load() > before+1 })
	w.Check(w.Restart(w.t.Context()))
	g.gets("served", page)

	w.Check(daemon.Process.Signal(syscall.SIGTERM))
	w.Check(daemon.Wait())
	w.awaitEgress(api.EgressDown)
	g.fails("dial: ", briefly(getOnce(web.at, name)))
}

func egressIsOff(w *world) {
	u, address := cliUser{w.T, w.t}, w.address()
	echo := w.serveEcho(address, 7)
	w.Args = []string{"--no-egress"}
	w.Check(w.Restart(w.t.Context()))
	w.awaitEgress(api.EgressOff)

	g := w.guest(allowOut(address))
	g.fails("dial: ", briefly(sayPing(echo.at)))
	w.untouched(echo)
	if got := u.typed("", "network get", g.id); !strings.Contains(got.Stderr, "carry no traffic") || len(w.Egress()) > 0 {
		w.t.Errorf("got %+v, with the daemons %v", got, w.Egress())
	}
	u.sees("^deny .*--no-egress", "network check", g.id, echo.at)
	u.saves("names.yaml", "allow_out_domains: [a.test]")
	u.fails(api.CodeEgressNotPermitted, "--no-egress", "network set", g.id, "names.yaml")
}
