package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/probe"
)

func allowOut[T any](blocks ...T) (policy api.NetworkPolicy) {
	for _, block := range blocks {
		policy.AllowOut = append(policy.AllowOut, fmt.Sprint(block))
	}
	return policy
}

func TestNetworkIsDeniedByDefaultButForDNSAndMetadata(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	name, echo, web := w.publish("www", address), w.serveEcho(address, 7), w.serveWeb(address)
	udp, datagrams := w.serveUDPEcho(address, 7)
	g := w.guest(api.NetworkPolicy{}, func(r *api.CreateRequest) { r.NetworkPolicy, r.Env = nil, api.Env{"KEY": "hunter2"} })

	g.fails(dialRefused, sayPing(echo.at))
	g.fails(dialRefused, getOnce(web.at, name))
	g.fails("read: connection refused", overUDP(sayPing(udp)))
	g.resolves(name, "")
	w.untouched(echo, web)
	if datagrams.Load() > 0 || w.timesAsked(name) > 0 {
		t.Errorf("%d datagrams and %d queries got out", datagrams.Load(), w.timesAsked(name))
	}
	g.logsRefusal("address_not_listed", "")

	identity := fmt.Sprintf(`{"id":%q,"name":"","address":%q}`+"\n", g.id, g.ip)
	wantText(t, runScript(w.T, g.id, "wget -qO- http://169.254.169.254/"), identity)
	g.fails(dialRefused, sayPing("169.254.169.254:81"))
	wantText(t, runScript(w.T, g.id, "ip -6 route | grep -c default || true"), "0\n")
}

func TestNetworkNoneHasNoNIC(t *testing.T) {
	w := sharedWorld(t)
	g := w.guest(api.NetworkPolicy{}, func(r *api.CreateRequest) { r.Network = api.NetworkNone })
	wantText(t, runScript(w.T, g.id, "grep -o '[a-z0-9]*:' /proc/net/dev"), "lo:\n")
	g.fails("dial: network is unreachable", sayPing(w.serveEcho(w.address(), 7).at))
	u := cliUser{w.T, t}
	u.sees("^deny tcp a.test:443: .*no NIC", "network check", g.id, "a.test:443")
	u.saves("open.yaml", "allow_out: [0.0.0.0/0]")
	u.fails(api.CodeInvalid, "network is none", "network set", g.id, "open.yaml")
}

func TestNetworkBlocksOpenEveryPortAndNeverTheHostOrPrivateRanges(t *testing.T) {
	w := sharedWorld(t)
	near, far := w.address(), w.address()
	echo, web, other := w.serveEcho(near, 7), w.serveWeb(near), w.serveEcho(far, 7)
	udp, _ := w.serveUDPEcho(near, 7)
	name := w.publish("any", far)

	policy := allowOut(near)
	policy.DenyOut = []string{"44.200.0.0/16"}
	g := w.guest(policy)
	g.gets("ping", sayPing(echo.at))
	g.gets("ping", overUDP(sayPing(udp)))
	g.gets("served whatever.test/", getOnce(web.at, "whatever.test"))
	g.fails(dialRefused, sayPing(netip.AddrPortFrom(near, 9).String()))
	g.resolves(name, far.String())
	g.fails(dialRefused, sayPing(other.at))
	g.logsRefusal("deny_out", "44.200.0.0/16")
	w.untouched(other)

	// The link has an MTU of 1,500, which the guest must be told before this gets through.
	large := probe.Request{Network: "udp", Address: udp, Send: []byte(strings.Repeat("x", 4000)), Wait: 2 * time.Second}
	w.Eventually("a large datagram comes back", func() bool { return len(g.probe(large).Reply) == 4000 })

	private, own := netip.MustParseAddr("192.168.77.1"), netip.MustParseAddr("44.198.0.1")
	w.Check(w.host.Add(private))
	hidden := w.serveEcho(private, 7)
	loopback, err := netlink.LinkByName("lo")
	w.Check(err)
	w.Check(netlink.AddrReplace(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(own.AsSlice())}))
	onHost := w.listenHere(own, 7)
	g.allow(allowOut("0.0.0.0/0"))
	g.gets("ping", sayPing(other.at))
	g.fails(dialRefused, sayPing(hidden.at))
	g.fails(dialRefused, sayPing(onHost.at))
	g.logsRefusal("refused_range", "192.168.0.0/16")
	g.logsRefusal("host_address", "")
	w.untouched(hidden, onHost)
}

// listenHere is serveEcho on the machine that roused runs on.
func (w *world) listenHere(address netip.Addr, port uint16) *origin {
	w.t.Helper()
	o := &origin{at: netip.AddrPortFrom(address, port).String()}
	var err error
	o.Listener, err = net.Listen("tcp", o.at)
	w.Check(err)
	w.t.Cleanup(func() { _ = o.Close() })
	go func() {
		for conn, err := o.Accept(); err == nil; conn, err = o.Accept() {
			_ = conn.Close()
		}
	}()
	return o
}

func TestNetworkServerThatSpeaksFirstIsHeardWithOrWithoutDomainRules(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	greet := func(conn net.Conn) { _, _ = io.WriteString(conn, "220 ready\r\n"); _, _ = io.Copy(io.Discard, conn) }
	mail, onTLSPort := w.serve(address, 25, greet), w.serve(address, 443, greet)
	policy := allowOut(address)
	g := w.guest(policy)
	g.gets("220", probe.Request{Address: mail.at, Until: "\n"})
	g.gets("220", probe.Request{Address: onTLSPort.at, Until: "\n"})

	policy.AllowOutDomains = []string{w.name("www")}
	if notices := g.allow(policy).Notices; len(notices) != 1 || !strings.Contains(notices[0], "no longer opens TCP ports 80 and 443") {
		t.Errorf("the notices are %q", notices)
	}
	g.gets("220", probe.Request{Address: mail.at, Until: "\n"})
	web := w.serveWeb(address)
	g.fails(wasReset, getOnce(web.at, address.String()))

	// A deny list alone takes the two ports as well.
	policy.AllowOutDomains, policy.DenyOutDomains = nil, []string{w.name("www")}
	g.allow(policy)
	g.fails(dialRefused, getOnce(web.at, w.name("other")))
	g.gets("220", probe.Request{Address: mail.at, Until: "\n"})
	w.untouched(web)
}

func TestNetworkWriteReplacesTheDocumentAndClosesWhatItForbids(t *testing.T) {
	w := sharedWorld(t)
	kept, dropped, site := w.address(), w.address(), w.address()
	stays, goes, web := w.serveEcho(kept, 7), w.serveEcho(dropped, 7), w.serveWeb(site)
	udp, datagrams := w.serveUDPEcho(dropped, 7)
	name := w.publish("www", site)
	policy := allowOut(kept, dropped)
	policy.AllowOutDomains = []string{name}
	g := w.guest(policy)
	page := probe.Request{Keep: "web", Address: name + ":80", Send: []byte(getText(name, "/page")), Until: "/page\n"}
	g.gets("ping", keepPing("stays", stays.at))
	g.gets("ping", keepPing("goes", goes.at))
	g.gets("ping", overUDP(keepPing("udp", udp)))
	g.gets("served", page)

	if got := g.allow(allowOut(kept)); len(got.AllowOutDomains) > 0 || !slices.Equal(got.AllowOut, []string{kept.String() + "/32"}) {
		t.Errorf("the policy is %+v", got)
	}
	page.Address = ""
	g.fails("", page)
	g.fails("", keepPing("goes", ""))
	g.fails("connection refused", overUDP(keepPing("udp", "")))
	g.gets("ping", keepPing("stays", ""))
	w.awaitNoneOpen(goes)
	w.awaitNoneOpen(web)
	if goes.received() != "ping\n" || strings.Count(web.received(), "GET") != 1 || datagrams.Load() != 1 {
		t.Errorf("the origins got %q, %q and %d datagrams", goes.received(), web.received(), datagrams.Load())
	}
}

// firstPacket is a command whose first act is to fetch a page, once, into /tmp/first.
func firstPacket(web *origin) string {
	return "wget -qO- http://" + web.at + "/$(hostname) >/tmp/first 2>&1; touch /tmp/tried; "
}

func TestNetworkPolicyIsInForceFromTheFirstPacketOfEveryStart(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	web := w.serveWeb(address)
	g := w.guest(allowOut(address), func(r *api.CreateRequest) {
		hook := &api.Hook{Command: []string{"sh", "-c", firstPacket(web)}}
		r.Command, r.Hooks = []string{"sh", "-c", firstPacket(web) + "exec /bin/app"}, api.Hooks{OnWake: hook, OnFork: hook}
	})
	first := func(g netGuest, when, want string) {
		t.Helper()
		w.Get(g.id, "/")
		if got := runScript(w.T, g.id, "cat /tmp/first; rm /tmp/first"); !strings.Contains(got, want) {
			t.Errorf("%s, its first request gave %q, want %q", when, got, want)
		}
	}
	served := func(g netGuest) string { return "served " + web.at + "/" + g.id }
	first(g, "once made", served(g))
	g.gets("served", probe.Request{Keep: "web", Address: web.at, Send: []byte(getText("a", "/old")), Until: "/old\n"})

	w.Park(g.id)
	w.awaitNoneOpen(web)
	first(g, "once woken", served(g))
	g.fails("", keepPing("web", ""))

	fork := w.Done(w.Client.Fork(t.Context(), g.id, api.ForkRequest{}, ""))
	child := w.guestOf(fork.Children[0].SandboxID)
	w.RemoveLater(child.id)
	first(child, "once forked", served(child))

	snapshot := w.Done(w.Client.Snapshot(t.Context(), g.id, api.SnapshotRequest{Name: "open", WithMemory: true}, "")).SnapshotID
	w.Park(g.id)
	g.allow(api.NetworkPolicy{})
	if status := w.Sandbox(g.id).Status; status != api.StatusParked {
		t.Errorf("a write left it %s", status)
	}
	first(g, "once woken with less", "refused")
	restored := w.guestOf(w.Done(w.Client.Restore(t.Context(), snapshot, api.RestoreRequest{WithMemory: true}, "")).SandboxID)
	w.RemoveLater(restored.id)
	first(restored, "once restored from when it had more", "refused")
	child.gets("served", getOnce(web.at, "a"))

	w.ParkCold(g.id)
	g.allow(allowOut(address))
	first(g, "once booted cold", served(g))
}

func TestNetworkThousandHalfClosedConnectionsAreAnsweredAndLeakNothing(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	counter := w.serve(address, 9000, func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		fmt.Fprint(conn, n, " bytes")
	})
	g := w.guest(allowOut(address))
	got := g.probe(probe.Request{Address: counter.at, Send: []byte("hello"), HalfClose: true, Times: 1000, AtOnce: 50})
	if string(got.Reply) != "5 bytes" || got.Error != "" || got.Count != 1000 {
		t.Errorf("got %s", describeOutcomes(got))
	}
	w.awaitNoneOpen(counter)
	// A socket of the daemon's has an inode, and one in TIME_WAIT has none.
	w.Eventually("the daemon has closed its sockets", func() bool {
		sockets, err := netlink.SocketDiagTCP(netlink.FAMILY_V4)
		return err == nil && !slices.ContainsFunc(sockets, func(s *netlink.Socket) bool { return s.INode != 0 && s.ID.Destination.Equal(address.AsSlice()) })
	})
}

func TestNetworkFloodsAndForgeriesHurtOnlyTheirSender(t *testing.T) {
	w := sharedWorld(t)
	address, release := w.address(), make(chan struct{})
	slow := w.serve(address, 9000, func(conn net.Conn) {
		select {
		case <-release:
			_, _ = io.WriteString(conn, "done\n")
		case <-t.Context().Done():
		}
	})
	echo, name := w.serveEcho(address, 7), w.publish("www", address)
	udp, datagrams := w.serveUDPEcho(address, 7)
	flooder := w.guest(allowOut(address), func(r *api.CreateRequest) { r.Memory = 256 * api.MiB })
	neighbour := w.guest(allowOut(address))

	const limit, tries = 1024, 1100
	flooded := make(chan []probe.Outcome, 1)
	go func() {
		outcomes, _ := flooder.outcomes(probe.Request{Address: slow.at, Until: "\n", Times: tries, AtOnce: tries, Wait: testbed.Limit})
		flooded <- outcomes
	}()
	flooder.logsRefusal("limit", "1024 open connections")
	w.Eventually("the origin has all that are allowed", func() bool { return slow.open.Load() >= limit })
	flooder.probe(probe.Request{Network: "udp", Address: guestResolver, Send: []byte("not a DNS message"), NoReply: true, Times: 500, AtOnce: 8})
	flooder.logsRefusal("malformed", "")
	neighbour.gets("ping", sayPing(echo.at))
	neighbour.resolves(name, address.String())
	if open := slow.open.Load(); open != limit {
		t.Errorf("the origin has %d connections", open)
	}
	close(release)
	outcomes := <-flooded
	if len(outcomes) != 2 || !slices.ContainsFunc(outcomes, func(o probe.Outcome) bool { return o.Error == dialRefused }) {
		t.Errorf("the flood gave %s", describeOutcomes(outcomes...))
	}
	w.Eventually("the flooder can connect again", func() bool { return flooder.probe(sayPing(echo.at)).Error == "" })

	flooder.allow(api.NetworkPolicy{})
	runScript(w.T, flooder.id, "ip address add "+neighbour.ip+"/32 dev eth0")
	flooder.probe(probe.Request{Network: "udp", Address: udp, From: neighbour.ip, Send: []byte("forged"), NoReply: true})
	flooder.logsRefusal("forged_source", "")
	neighbour.gets("ping", overUDP(sayPing(udp)))
	if n := datagrams.Load(); n != 1 {
		t.Errorf("the origin got %d datagrams", n)
	}
}

func TestNetworkCLIShowsRefusesAndExplains(t *testing.T) {
	w := sharedWorld(t)
	u, address := cliUser{w.T, t}, w.address()
	name := w.publish("www", address)
	w.serveWeb(address)
	file := t.TempDir() + "/policy.yaml"
	save := func(text string) { w.Check(os.WriteFile(file, []byte(text), 0o600)) }

	save("\ufeffallow_out: [ 44.1.0.0/16 ]\r\nallow_out_domains:\r\n- ' *." + strings.ToUpper(w.zone) + ". '\r\n")
	made := u.typed("", "--json new --memory 64MiB --network-policy", file)
	id := fromJSON[api.Sandbox](t, made.Stdout).ID
	w.RemoveLater(id)
	const notice = "note: the policy has domain rules, so allow_out no longer opens TCP ports 80 and 443"
	u.sees(`\AAllow out: +44.1.0.0/16, \*\.`+w.zone+`\n\z`, "network get", id)
	document := u.sees("", "--json network get", id)
	if again := u.typed(document, "--json network set", id, "-"); again.Stdout != document || !strings.Contains(again.Stderr, notice) || !strings.Contains(made.Stderr, notice) {
		t.Errorf("new gave %+v, and writing back what was read gave %+v", made, again)
	}

	for text, want := range map[string]string{
		"allow_out:\n- 172.16.0.0/12":     `allow_out[0]: "172.16.0.0/12" lies in the private range`,
		"deny_out:\n- 100.64.1.0/24":      `deny_out[0]: "100.64.1.0/24" lies in the carrier-grade NAT range`,
		"allow_out:\n- 127.0.0.1":         `allow_out[0]: "127.0.0.1" lies in the loopback range`,
		"deny_out:\n- 169.254.0.0/24":     `deny_out[0]: "169.254.0.0/24" lies in the link-local range`,
		"deny_out:\n- 224.0.0.0/8":        `deny_out[0]: "224.0.0.0/8" lies in the multicast range`,
		"allow_out:\n- 198.18.0.0/24":     `allow_out[0]: "198.18.0.0/24" lies in the benchmarking range`,
		"deny_out:\n- 2001:db8::/32":      `deny_out[0]: "2001:db8::/32" is IPv6`,
		"allow_in:\n- 44.1.0.0/16":        `allow_in[0]: "44.1.0.0/16" is not inside the sandbox's subnet`,
		"allow_out_domains:\n- \"*.com\"": `allow_out_domains[0]: "*.com"`,
	} {
		save(text)
		u.fails(api.CodeEgressNotPermitted, "policy.yaml, line 2: network_policy."+want, "network set", id, file)
	}
	save("allow_out: [" + strings.Repeat("44.1.0.1,", 17) + "]")
	u.fails(api.CodeInvalid, "0 to 16", "network set", id, file)
	save("deny_out_domains: [" + strings.Repeat("a.test,", 33) + "]")
	u.fails(api.CodeInvalid, "0 to 32", "network set", id, file)
	wantText(t, u.sees("", "--json network get", id), document)

	runScript(w.T, id, "wget -qO- http://"+name+"/; ! wget -qO- http://elsewhere.test/")
	u.sees(`allow +tcp `+name+`:80 \(`+address.String()+`\) +allow_out_domains has \*\.`+w.zone+`$.*deny +dns elsewhere.test +no allow_out_domains entry`, "network log", id)
	w.Park(id)
	for target, want := range map[string]string{
		"https://New." + w.zone + "/path": `allow tcp new.` + w.zone + `:443: allow_out_domains has`,
		w.zone:                            "deny dns " + w.zone + ": no allow_out_domains entry",
		"44.1.2.3:123/udp":                "allow udp 44.1.2.3:123: allow_out has 44.1.0.0/16",
		"44.1.2.3:443":                    "depends tcp 44.1.2.3:443: .*server name",
		"10.1.2.3:22":                     "deny tcp 10.1.2.3:22: .*10.0.0.0/8",
	} {
		u.sees("^"+want, "network check", id, target)
	}
	u.fails(api.CodeInvalid, "target", "network check", id, "44.1.2.3")
	if status := w.Sandbox(id).Status; status != api.StatusParked || w.timesAsked(w.name("new")) > 0 {
		t.Errorf("checks left it %s, after %d queries", status, w.timesAsked(w.name("new")))
	}
	wantRouterMetrics(t, w.T, "rouse_egress_up 1", `rouse_egress_verdicts_total{protocol="dns",reason="name_not_listed",verdict="deny"}`,
		`rouse_egress_verdicts_total{protocol="tcp",reason="allow_out_domains",verdict="allow"}`, `rouse_egress_bytes_total{direction="in"}`)
}
