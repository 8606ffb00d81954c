//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/acmetest"
)

func TestAClusterThroughLossesAndRepairs(t *testing.T) {
	c := newCluster(t, newSharedRedis(t).withSentinels(3, 3*time.Second), "--capacity-memory", "512MiB").withApps()
	c.run("Sentinels fail over by themselves", func(c clusterRig) { redisFailsOver(c, func() {}) })
	c.run("creates go where there is room", createsFindRoom)
	c.run("SSH and a backup cross a router", sshAndBackups)
	c.run("a router that is cut off keeps nothing awake", aRouterIsCutOff)
	c.run("a frozen node is taken to be down", aNodeFreezes)
	c.run("another node takes over from a lost owner", theOwnerIsReplaced)
}

func createsFindRoom(c clusterRig) {
	c.setIdleTTL("two", 0)
	c.wantServed("two", "two")
	large := testbed.App()
	large.Memory = 384 * api.MiB
	// Both creates come within one heartbeat, at routers that know nothing of each other.
	first, err := c.r1.Client.Create(c.t.Context(), large, "")
	c.r1.Check(err)
	second := c.r2.Create(large)
	c.r1.Done(first, nil)
	if c.r1.Sandbox(first.SandboxID).Node == second.Node {
		c.t.Errorf("both are on node %s", second.Node)
	}
	c.wantCode(refusalOf(c.r1.Client.Create(c.t.Context(), testbed.App(), "")), api.CodeWorkspaceFull, "")
	if info, err := c.r1.Client.Info(c.t.Context()); err != nil || info.Capacity.Memory != api.GiB || info.Reserved.Memory != api.GiB {
		c.t.Errorf("got %+v, %v", info, err)
	}
	c.r1.Run("rm", first.SandboxID, second.ID)
}

func sshAndBackups(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	rig := tunnelRig{cliUser{c.r2.T, t}}
	wantText(t, rig.sshWith(rig.Run("ssh-config", "two")).run("typed", "ssh", "two.rouse", "cat > /note; cat /note"), "typed")

	snapshot := c.r1.Done(c.r1.Client.Snapshot(ctx, "two", api.SnapshotRequest{Name: "backup"}, "")).SnapshotID
	archive, err := c.r2.Client.ExportSnapshot(ctx, snapshot)
	c.r2.Check(err)
	defer archive.Close()
	c.r2.Done(c.r1.Client.ImportSnapshot(ctx, archive, api.ImportRequest{Name: "moved", Node: "a"}))
	if wantText(t, runScript(c.r2.T, "moved", "cat /note"), "typed"); c.r2.Sandbox("moved").Node != "a" {
		t.Error("the import is not on the node that was named")
	}
	c.r1.Run("rm", "moved")
}

func aRouterIsCutOff(c clusterRig) {
	c.stream(c.r1, "two") //nolint:bodyclose // stream closes it.
	c.setIdleTTL("two", time.Second)
	c.r1.Check(c.r1.Host.Cut())
	c.r2.AwaitStatus("two", api.StatusParked)
	c.setIdleTTL("two", 0)
	c.r1.Check(c.r1.Host.Mend())
	c.awaitNodes("a UP, b UP", c.r1)
	c.wantServed("two", "two")
}

func aNodeFreezes(c clusterRig) {
	c.b.Check(syscall.Kill(c.b.PID(), syscall.SIGSTOP))
	request := c.r1.Request(http.MethodPost, "two", "/", nil)
	request.Header.Set("Run-Id", "in doubt")
	reply, err := c.r1.Do(request)
	c.b.Check(syscall.Kill(c.b.PID(), syscall.SIGCONT))
	c.r1.Check(err)
	wantRouterProblem(c.t, reply, http.StatusServiceUnavailable, api.CodeUnavailable, "was not sent again")
	c.awaitNodes("a UP, b UP", c.members()...)
	if runs := c.r2.Get("two", "/runs").Body; runs != "{}" && runs != `{"in doubt":1}` {
		c.t.Errorf("the app ran %s", runs)
	}
}

func theOwnerIsReplaced(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	one := c.r1.Sandbox("one").ID
	c.r1.Run("capability", "disable", "ports")
	token, err := c.r1.Client.CreateToken(ctx, api.TokenRequest{Capabilities: []api.Capability{api.CapabilityRead}})
	c.r1.Check(err)
	c.a.Check(c.a.Host.Cut())
	c.awaitNodes("a DOWN, b UP", c.r1, c.r2)
	c.r1.Run("nodes", "forget", "a")
	c.awaitNodes("b UP", c.r1, c.r2, c.b)
	c.b.Args = append(c.b.Args, "--workspace-owner")
	c.b.Check(c.b.Restart(ctx))
	c.awaitNodes("b UP", c.r1, c.r2)
	_, err = c.r2.Client.PutSecret(ctx, "AFTER", api.SecretRequest{Value: "the change"})
	c.r2.Check(err)
	c.r2.Check(c.r2.Client.RevokeToken(ctx, token.ID))
	c.r1.Run("rename", "two", "one")

	// The old owner was not lost after all.
	c.a.Check(c.a.Host.Mend())
	c.awaitNodes("a UP, b UP", c.r1)
	_, err = c.r1.clientWith(token.Secret).Get(ctx, one)
	c.wantCode(err, api.CodeUnauthorized, "")
	c.awaitNodes("a UP, b UP", c.members()...)
	c.r1.Eventually("the sandbox that was away has given up its name", func() bool { return c.r1.Sandbox(one).Name == "" })
	c.wantServed(one, "one")
	c.wantServed("one", "two")
	if events := c.r1.Run("events", one); !strings.Contains(events, "lost one to a sandbox on node b") {
		t.Errorf("its events are\n%s", events)
	}
	_, err = c.r1.Client.Dial(ctx, one, testbed.AppPort)
	c.wantCode(err, api.CodeFeatureOff, "")
	c.a.Eventually("the old owner has given way", func() bool { return strings.Contains(c.a.Log(), "was made the workspace's owner") })
	c.r1.Eventually("the old owner takes the new one's changes", func() bool {
		c.r1.Run("capability", "enable", "ports")
		_, err := c.r1.Client.PrepareDial(ctx, one, testbed.AppPort)
		return err == nil
	})
	if err := c.a.Restart(ctx); err == nil || !strings.Contains(err.Error(), "node b is the owner") {
		t.Fatalf("the old owner started as one: %v", err)
	}
	c.a.Args = slices.DeleteFunc(c.a.Args, func(arg string) bool { return arg == "--workspace-owner" })
	c.a.Check(c.a.Restart(ctx))
	c.awaitNodes("a UP, b UP", c.members()...)
	request := testbed.App()
	request.Node, request.Secrets = "a", []string{"AFTER"}
	wantText(t, runScript(c.r1.T, c.r1.Create(request).ID, "echo $AFTER"), "the change\n")
}

func TestAServerGrowsIntoAClusterWhoseRoutersShareCertificates(t *testing.T) {
	ctx, site := t.Context(), []string{"--tls", "internal", "--domain", "localhost", "--api-host", "localhost"}
	first := testbed.New(t)
	box := first.Create(first.Streams())
	c := clusterRig{t: t, redis: newSharedRedis(t), keyFile: writeClusterKey(t)}

	first.Args = c.args(append(slices.Clone(site), "--node-name", "first", "--cluster-listen", testbed.FreeAddress())...)
	if err := first.Restart(ctx); err == nil || !strings.Contains(err.Error(), "has its own images") {
		t.Fatalf("a folder with records of its own joined as a copy: %v", err)
	}
	if kept, _ := os.ReadFile(filepath.Join(first.Data, "admin.token")); string(kept) != first.Token+"\n" {
		t.Error("the refusal cost the folder its admin token")
	}
	first.Args, first.Client = append(first.Args, "--workspace-owner"), nil
	first.Check(first.Restart(ctx))
	router := testbed.New(t, c.args(append(site, "--role", "router")...)...)
	root := filepath.Join(first.Data, "caddy", embedded.RootFile)
	near := entrance{T: first, t: t, address: first.Listen, domain: "localhost", rootFile: root}
	far := entrance{T: router, t: t, address: router.Listen, domain: "localhost", rootFile: root}
	near.checkProtocols(box.ID, 2)
	far.checkProtocols(box.ID, 1, 2, 3)
	far.checkTunnel(box.ID)
	far.checkSecureCookie(box.ID)
	far.checkCustomDomain(box.ID, "app.customer.test")

	if stored := c.redis.do(masterPort, "HGETALL", cluster.Prefix+"certificates"); strings.Contains(stored, "BEGIN") || !strings.Contains(stored, "app.customer.test") {
		t.Errorf("Redis holds %.2000q", stored)
	}
	c.redis.do(masterPort, "FLUSHALL")
	c.redis.await(masterPort, "1", "HEXISTS", cluster.Prefix+"certificates", embedded.RootFile)
	router.Check(os.RemoveAll(filepath.Join(router.Data, "caddy")))
	router.Check(router.Restart(ctx))
	far.checkRequest(box.ID, far.client(2), 2)

	first.Args = nil
	if err := first.Restart(ctx); err == nil || !strings.Contains(err.Error(), "node first of a cluster") {
		t.Errorf("a node's folder started alone: %v", err)
	}
}

func TestRoutersOrderEachCertificateOnce(t *testing.T) {
	c := clusterRig{t: t, redis: newSharedRedis(t), keyFile: writeClusterKey(t)}
	address, dns := testbed.FreeAddress(), acmetest.NewDNS(t, "box.test")
	ca := acmetest.NewCA(t, dns, tcpPort(testbed.FreeAddress()), tcpPort(address))
	args := c.args("--role", "router", "--domain", "box.test", "--tls", "acme", "--acme-directory", ca.Directory, "--acme-ca-file", ca.DirectoryCAFile,
		"--acme-email", "ops@box.test", "--acme-dns", dns.Address, "--acme-dns-key", dns.KeyFile, "--acme-dns-wait", "100ms")
	for _, router := range []*testbed.T{testbed.NewWith(t, testbed.Options{Listen: address, Args: args}), testbed.New(t, args...)} {
		entrance{T: router, t: t, address: router.Listen, domain: "box.test", rootFile: ca.RootFile}.awaitWildcard()
	}
	if orders := strings.Count(ca.Log(), "Added order"); orders != 1 {
		t.Errorf("there were %d orders", orders)
	}
}

// With -v this prints the figures in docs/cluster.md.
func TestRedisCommandsDoNotGrowWithTraffic(t *testing.T) {
	const sandboxes, period = 16, 10 * time.Second
	c := newCluster(t, newSharedRedis(t)).withApps()
	measure := func(what string, work func()) (perSecond float64) {
		before, began := c.redis.usage(), time.Now()
		work()
		after, took := c.redis.usage(), time.Since(began).Seconds()
		perSecond = float64(after.calls-before.calls) / took
		t.Logf("%s: %d commands in %.1f s, %.1f a second; %.0f bytes a second out of Redis", what, after.calls-before.calls, took, perSecond, float64(after.sent-before.sent)/took)
		return perSecond
	}
	t.Log("a node's record has", c.redis.do(masterPort, "HSTRLEN", cluster.Prefix+"nodes", "b"), "bytes")
	idle := measure("no traffic", func() { time.Sleep(period) })
	var names []string
	measure(fmt.Sprintf("%d creates, with names", sandboxes), func() {
		for i := range sandboxes {
			request := namedApp(fmt.Sprint("busy", i), "")
			request.IdleTTL = new(api.Duration(time.Minute))
			names = append(names, c.r1.Create(request).Name)
		}
	})
	measure(fmt.Sprintf("%d first requests", 2*sandboxes), func() {
		for _, name := range names {
			c.wantServed(name, name)
		}
	})
	for _, active := range []int{1, sandboxes} {
		var requests atomic.Int64
		busy := measure(fmt.Sprintf("%d active", active), func() {
			var group sync.WaitGroup
			end := time.Now().Add(period)
			for _, router := range []member{c.r1, c.r2} {
				for _, name := range names[:active] {
					request := router.Request(http.MethodGet, name, "/", nil)
					group.Go(func() {
						for ; time.Now().Before(end); requests.Add(1) {
							if reply, err := router.Do(request); err != nil || reply.Body != name {
								t.Errorf("%s gave %+v, %v", name, reply, err)
								return
							}
						}
					})
				}
			}
			group.Wait()
		})
		t.Logf("  in which there were %d requests", requests.Load())
		// A single command for each sandbox each second would be more than this.
		if busy > max(idle, 30)+sandboxes/2 {
			t.Errorf("with %d active sandboxes Redis ran %.0f commands a second, and with none %.0f", active, busy, idle)
		}
	}
	t.Log("with", sandboxes+2, "named sandboxes the directory takes", c.redis.do(masterPort, "MEMORY", "USAGE", directoryKey, "SAMPLES", 0), "bytes")
}

// redisUsage is what the master has done since it started. Calls has those in scripts too.
type redisUsage struct{ calls, sent int }

func (r *sharedRedis) usage() (usage redisUsage) {
	for line := range strings.Lines(r.do(r.port, "INFO", "stats")) {
		_, _ = fmt.Sscanf(line, "total_commands_processed:%d", &usage.calls)
		_, _ = fmt.Sscanf(line, "total_net_output_bytes:%d", &usage.sent)
	}
	return usage
}
