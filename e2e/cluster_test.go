package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/internal/testbed"
)

const directoryKey = cluster.Prefix + "directory"

// The Sentinel here fails over only when it is told to, so that load cannot make it.
func TestTwoRoutersAndTwoNodes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newSharedRedis(t).withSentinels(1, time.Hour)).withApps()
	c.run("every address serves every sandbox", everyAddressServes)
	c.run("requests through both routers share one wake", routersShareAWake)
	c.run("names and domains are unique, and move", namesAreUnique)
	c.run("lists are merged and paged", listsAreMerged)
	c.run("tokens work on every node", tokensWorkEverywhere)
	c.run("secrets, templates and the policy work on every node", recordsWorkEverywhere)
	c.run("creates avoid a cordon and run once", createsArePlaced)
	c.run("members admit no stranger", strangersAreRefused)
	c.run("a stream keeps a sandbox awake until its router is lost", aRouterIsLost)
	c.run("a node that is cut off comes back whole", aNodeIsCutOff)
	c.run("traffic goes on while the owner is lost", theOwnerIsLost)
	c.run("a failover loses no sandbox", func(c clusterRig) {
		redisFailsOver(c, func() { c.redis.await(sentinelPort, "OK", "SENTINEL", "FAILOVER", "rouse") })
	})
}

func everyAddressServes(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	one, two := c.b.Sandbox("one"), c.a.Sandbox("two")
	if one.Node != "a" || two.Node != "b" || one.Address == two.Address || two.Ports[0].URL != "http://8080-two.localhost:8080" {
		t.Fatalf("got %+v and %+v", one, two)
	}
	for _, sb := range []api.Sandbox{one, two} {
		c.wantServed(sb.Name, sb.Name)
		c.wantServed(sb.ID, sb.Name)
	}
	body, sum := noise(1 << 20)
	wantText(t, c.r2.Send(c.r2.Request(http.MethodPost, "two", "/hash", body)).Body, sum)
	wantRouterProblem(t, c.r1.Send(c.r1.Request(http.MethodGet, "nobody", "/", nil)), http.StatusNotFound, api.CodeNotFound, "nobody")

	// A router's own address carries tunnels too.
	byPorts, err := api.NewClient("http://"+c.r2.Listen, c.r2.Token)
	c.r2.Check(err)
	for _, client := range []*api.Client{c.r1.Client, c.a.Client, byPorts} {
		tunnel, err := client.Dial(ctx, "two", testbed.AppPort)
		c.r1.Check(err)
		_, err = io.WriteString(tunnel, "GET / HTTP/1.0\r\n\r\n")
		c.r1.Check(err)
		if got, err := io.ReadAll(tunnel); err != nil || !strings.HasSuffix(string(got), "two") {
			t.Errorf("a tunnel through %s gave %q, %v", client.URL(), got, err)
		}
		_ = tunnel.Close()
		if target, err := client.SSHTarget(ctx, "two"); err != nil || target.SSHHostKey != two.SSHHostKey {
			t.Errorf("the host key through %s is %+v, %v", client.URL(), target, err)
		}
	}

	shell := c.r1.Create(namedApp("shell", "b"))
	_, err = c.a.Client.WriteFile(ctx, "shell", "/tmp/note", strings.NewReader("from afar"), api.WriteOptions{})
	c.a.Check(err)
	wantText(t, c.r2.Run("exec", "shell", "--", "cat", "/tmp/note"), "from afar")

	// Each step is at a member that has not seen the ID that it is given.
	op, err := c.r1.Client.Snapshot(ctx, "shell", api.SnapshotRequest{Name: "first"}, "")
	snapshot := c.r2.Done(op, err).SnapshotID
	restored := c.r1.Done(c.a.Client.Restore(ctx, snapshot, api.RestoreRequest{Name: "restored"}, "")).SandboxID
	if got := c.r2.Sandbox("restored"); got.ID != restored || got.Node != "b" || got.ParentID != shell.ID {
		t.Errorf("the restore is %+v", got)
	}
	c.r2.Run("rm", "restored")
	_, err = c.r2.Client.Operation(ctx, "op000000000000000000000", 0)
	c.wantCode(err, api.CodeNotFound, "no operation")

	network, err := c.r1.Client.SetNetwork(ctx, "one", api.NetworkPolicy{AllowIn: []string{two.Address}})
	if err != nil || len(network.Notices) != 1 || !strings.Contains(network.Notices[0], "their own node") {
		t.Errorf("a rule about a sandbox on another node gave %+v, %v", network, err)
	}
	wantRouterMetrics(t, c.r1.T, `rouse_cluster_nodes{status="up"} 2`)
	wantRouterMetrics(t, c.b.T, "rouse_sandboxes", "rouse_cluster_redis_up")
}

func routersShareAWake(c clusterRig) {
	const callers = 40
	id := c.r1.Sandbox("two").ID
	c.r1.Park("two")
	var group sync.WaitGroup
	for i := range callers {
		router := []member{c.r1, c.r2}[i%2]
		request := router.Request(http.MethodPost, "two", "/", strings.NewReader("a body"))
		request.Header.Set("Run-Id", strconv.Itoa(i))
		group.Go(func() {
			if reply, err := router.Do(request); err != nil || reply.Body != "two" {
				c.t.Errorf("%s gave %+v, %v", router.name, reply, err)
			}
		})
	}
	group.Wait()
	wantEachRanOnce(c.t, c.r2.T, "two", callers)
	if wakes := countEntries(c.t, c.r2.T, id, api.StatusWaking); wakes != 1 {
		c.t.Errorf("there were %d wakes", wakes)
	}
}

func namesAreUnique(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	rename := func(m member, ref, name string) error {
		_, err := m.Client.Update(ctx, ref, api.UpdateRequest{Name: &name})
		return err
	}
	one, two := c.r1.Sandbox("one").ID, c.r1.Sandbox("two").ID
	c.wantCode(refusalOf(c.r2.Client.Create(ctx, api.CreateRequest{Name: "one", Node: "b"}, "")), api.CodeAlreadyExists, "node a")
	c.wantCode(refusalOf(c.r2.Client.Fork(ctx, "two", api.ForkRequest{Names: []string{"free", "one"}}, "")), api.CodeAlreadyExists, "node a")
	c.wantCode(rename(c.r1, "one", "two"), api.CodeAlreadyExists, "node b")
	c.r1.Check(rename(c.r1, one, "free"))

	// Both routers have a name in their caches when it moves to the other node.
	c.wantServed("free", "one")
	c.r1.Check(rename(c.r1, one, "one"))
	c.r2.Check(rename(c.r2, two, "free"))
	short := c.r1.Request(http.MethodPost, "free", "/", strings.NewReader("short"))
	wantText(t, c.r1.Send(short).Body, "two")
	body, sum := noise(1 << 20)
	wantText(t, c.r2.Send(c.r2.Request(http.MethodPost, "free", "/hash", body)).Body, sum)

	for round := range 10 {
		name := fmt.Sprint("prize", round)
		var errs [2]error
		var group sync.WaitGroup
		group.Go(func() { errs[0] = rename(c.r1, one, name) })
		group.Go(func() { errs[1] = rename(c.r2, two, name) })
		if group.Wait(); errs[0] == nil && errs[1] == nil {
			t.Fatalf("both nodes got the name %s", name)
		}
	}
	c.r1.Check(rename(c.r1, one, "one"))
	c.r1.Check(rename(c.r1, two, "two"))

	open := func(ref string, domains ...string) error {
		_, err := c.r1.Client.Update(ctx, ref, api.UpdateRequest{OpenPorts: []api.Port{{Port: testbed.AppPort, Public: true, Domains: domains}}})
		return err
	}
	visit := func() string {
		request := c.r2.Request(http.MethodGet, "any", "/", nil)
		request.Host = "Shop.Example.test"
		return c.r2.Send(request).Body
	}
	c.r1.Check(open("one", "shop.example.test"))
	c.wantCode(open("two", "shop.example.test"), api.CodeAlreadyExists, "domain")
	wantText(t, visit(), "one")
	c.r1.Check(open("one"))
	c.r1.Check(open("two", "shop.example.test"))
	wantText(t, visit(), "two")

	// A removed sandbox answers for its name until another, on any node, takes it.
	c.r1.Run("rm", "shell")
	c.wantCode(refusalOf(c.r2.Client.Park(ctx, "shell", api.ParkRequest{}, "")), api.CodeRemoved, "")
	c.r1.Check(rename(c.r1, one, "shell"))
	c.wantServed("shell", "one")
	c.r1.Check(rename(c.r1, one, "one"))
}

func listsAreMerged(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	var names []string
	for _, status := range []api.Status{"", api.StatusTerminated} {
		for sb, err := range c.r2.Client.AllSandboxes(ctx, api.SandboxFilter{Status: status, Paging: api.Paging{Limit: 1}}) {
			c.r2.Check(err)
			names = append(names, sb.Name+"@"+sb.Node)
		}
	}
	wantText(t, strings.Join(names, " "), "one@a two@b shell@b restored@b")

	last, cursor := map[string]uint64{}, ""
	for more := true; more; {
		page, err := c.b.Client.Events(ctx, api.EventFilter{Paging: api.Paging{Limit: 3, Cursor: cursor}}, 0)
		c.b.Check(err)
		for _, event := range page.Items {
			if last[event.Node]++; event.Seq != last[event.Node] {
				t.Fatalf("after %v came %+v", last, event)
			}
		}
		cursor, more = page.Next, len(page.Items) > 0
	}
	if len(last) != 2 {
		t.Fatalf("the events are from %v", last)
	}
	followed := make(chan api.Page[api.Event])
	go func() {
		page, _ := c.r1.Client.Events(ctx, api.EventFilter{Paging: api.Paging{Cursor: cursor}}, time.Minute)
		followed <- page
	}()
	c.r2.Run("set", "two", "--label", "a=b")
	if page := <-followed; len(page.Items) != 1 || page.Items[0].SandboxName != "two" {
		t.Errorf("following gave %+v", page)
	}
	_, err := c.r1.Client.Events(ctx, api.EventFilter{Paging: api.Paging{Cursor: "a.1_a.2"}}, 0)
	c.wantCode(err, api.CodeInvalid, "cursor")
	_, err = c.r1.Client.List(ctx, api.SandboxFilter{Status: "asleep"})
	c.wantCode(err, api.CodeInvalid, "status")

	from := map[string]string{}
	for entry, err := range c.r1.Client.AllAudit(ctx, api.AuditFilter{}) {
		c.r1.Check(err)
		if entry.Action == "createSandbox" && entry.Status == http.StatusAccepted {
			from[entry.Node] = entry.From
		}
	}
	if caller := c.r1.Host.Address().Prev().String(); from["a"] != caller || from["b"] != caller {
		t.Errorf("the audit trail has the creates from %v, and not from %s", from, caller)
	}
}

func aRouterIsLost(c clusterRig) {
	t := c.t
	one, two := c.r1.Sandbox("one").ID, c.r1.Sandbox("two").ID
	parks := countEntries(t, c.r2.T, two, api.StatusParking)
	lost, kept := c.stream(c.r1, "two"), c.stream(c.r2, "one") //nolint:bodyclose // stream closes them.
	witness := c.r1.Create(namedApp("witness", "b")).ID
	for _, id := range []string{one, two, witness} {
		c.setIdleTTL(id, time.Second)
	}
	c.r2.AwaitStatus(witness, api.StatusParked)
	if n := countEntries(t, c.r2.T, two, api.StatusParking); n != parks {
		t.Fatal("a sandbox with an open stream began to park")
	}

	c.r1.Kill()
	if _, err := io.ReadAll(lost.Body); err == nil {
		t.Error("the lost router's stream ended as if it were whole")
	}
	c.r2.AwaitStatus(two, api.StatusParked)
	if stats, err := c.r2.Client.Stats(t.Context(), one); err != nil || stats.InFlight != 1 || countEntries(t, c.r2.T, one, api.StatusParking) != 0 {
		t.Errorf("with the other router's stream open, the sandbox is %+v, %v", stats, err)
	}
	c.setIdleTTL(one, 0)
	c.setIdleTTL(two, 0)
	c.r2.Check(kept.Body.Close())
	c.r1.Check(c.r1.Restart(t.Context()))
	c.wantServed("two", "two")
	c.r1.Run("rm", "witness")
}

func aNodeIsCutOff(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	instance := c.r1.Get("two", "/instance").Body
	token, err := c.r1.Client.CreateToken(ctx, api.TokenRequest{Capabilities: []api.Capability{api.CapabilityRead}})
	c.r1.Check(err)
	open := c.stream(c.r2, "two") //nolint:bodyclose // stream closes it.
	// Redis has only what the nodes have put back.
	wantText(t, c.redis.do(c.redis.port, "FLUSHALL"), "OK")
	c.redis.await(c.redis.port, "2", "HLEN", cluster.Prefix+"published")
	c.b.Check(c.b.Host.Cut())
	began := time.Now()
	// This one goes into a kept connection, where nothing tells of the cut.
	wantRouterProblem(t, c.r1.Send(c.r1.Request(http.MethodGet, "two", "/", nil)), http.StatusServiceUnavailable, api.CodeUnavailable, "node b")
	t.Logf("the first 503 came %s after the cut", time.Since(began).Round(time.Millisecond))
	if _, err := io.ReadAll(open.Body); err == nil {
		t.Error("a stream from the node ended as if it were whole")
	}
	c.awaitNodes("a UP, b DOWN", c.r1, c.r2, c.a)
	wantRouterProblem(t, c.r2.Send(c.r2.Request(http.MethodGet, "two", "/", nil)), http.StatusServiceUnavailable, api.CodeUnavailable, "node b is down")
	c.wantServed("one", "one")
	if got := c.r1.CLI(ctx, "list"); got.Code != 1 || !strings.Contains(got.Stdout, " one ") || !strings.Contains(got.Stderr, "node b") {
		t.Errorf("the list is %+v", got)
	}
	takeName := func() error { return refusalOf(c.r1.Client.Create(ctx, api.CreateRequest{Name: "two"}, "")) }
	c.wantCode(takeName(), api.CodeAlreadyExists, "node b")
	// That node has served this key, so the other must not.
	c.wantCode(refusalOf(c.r1.Client.Create(ctx, testbed.App(), "the key")), api.CodeUnavailable, "node b is down")
	c.r1.Check(c.r1.Client.RevokeToken(ctx, token.ID))

	// Now nothing that can be reached knows the node's names.
	wantText(t, c.redis.do(c.redis.port, "FLUSHALL"), "OK")
	c.wantCode(takeName(), api.CodeUnavailable, "node b is down")
	wantRouterProblem(t, c.r2.Send(c.r2.Request(http.MethodGet, "two", "/", nil)), http.StatusServiceUnavailable, api.CodeUnavailable, "node b")
	c.redis.await(c.redis.port, "1", "HEXISTS", cluster.Prefix+"nodes", "b")
	c.r2.Check(c.r2.Restart(ctx))
	c.awaitNodes("a UP, b DOWN", c.r2)
	c.wantServed("one", "one")

	c.b.Check(c.b.Host.Mend())
	// Its very first answer knows of the revocation.
	c.r1.Eventually("the node that was away answers", func() bool {
		_, err = c.r1.clientWith(token.Secret).Get(ctx, "two")
		return api.CodeOf(err) != api.CodeUnavailable
	})
	c.wantCode(err, api.CodeUnauthorized, "")
	c.awaitNodes("a UP, b UP", c.members()...)
	wantText(t, c.r2.Get("two", "/instance").Body, instance)
	c.redis.await(c.redis.port, "b ", "HGET", directoryKey, "sandbox/two")
	c.wantCode(takeName(), api.CodeAlreadyExists, "two")
}

func theOwnerIsLost(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	instance := c.r1.Get("one", "/instance").Body
	token, err := c.r1.Client.CreateToken(ctx, api.TokenRequest{Capabilities: []api.Capability{api.CapabilityRead}})
	c.r1.Check(err)
	c.a.Kill()
	c.awaitNodes("a DOWN, b UP", c.r1, c.r2, c.b)
	wantRouterProblem(t, c.r1.Send(c.r1.Request(http.MethodGet, "one", "/", nil)), http.StatusServiceUnavailable, api.CodeUnavailable, "node a is down")
	_, err = c.r1.Client.PutSecret(ctx, "LATE", api.SecretRequest{Value: "x"})
	c.wantCode(err, api.CodeUnavailable, "node a")
	_, err = c.b.Client.CreateToken(ctx, api.TokenRequest{Capabilities: []api.Capability{api.CapabilityRead}})
	c.wantCode(err, api.CodeUnavailable, "node a")

	// The other node starts from its own copy.
	c.b.Kill()
	c.b.Check(c.b.Restart(ctx))
	c.awaitNodes("a DOWN, b UP", c.r1, c.r2, c.b)
	c.wantServed("two", "two")
	_, err = c.r2.clientWith(token.Secret).Get(ctx, "two")
	c.r2.Check(err)
	if sb := c.r2.Create(api.CreateRequest{Name: "meanwhile", Template: "small"}); sb.Node != "b" {
		t.Errorf("it went to %s", sb.Node)
	}
	wantText(t, runScript(c.r2.T, "meanwhile", "echo $PASSWORD"), "second\n")

	c.a.Check(c.a.Restart(ctx))
	c.awaitNodes("a UP, b UP", c.members()...)
	wantText(t, c.r2.Get("one", "/instance").Body, instance)
	c.r1.Run("rm", "meanwhile")
	c.r1.Run("secret", "remove", "PASSWORD")
}

// redisFailsOver kills the master just after it has lost some entries, as its replica would have.
func redisFailsOver(c clusterRig, promote func()) {
	t, ctx := c.t, c.t.Context()
	one := c.r1.Sandbox("one").ID
	open := c.stream(c.r1, "one")
	c.r1.Park("two")
	c.redis.await(masterPort, "2", "HLEN", cluster.Prefix+"published")
	c.redis.do(masterPort, "HDEL", directoryKey, "sandbox/one", "sandbox/"+one)
	c.redis.await(replicaPort, "0", "HEXISTS", directoryKey, "sandbox/one")
	c.r2.Check(c.r2.Restart(ctx))
	c.redis.kill[masterPort]()

	// One router knows where the sandboxes are, and the other has to ask the nodes.
	c.wantServed("two", "two")
	c.wantServed(one, "one")
	promote()
	c.redis.port = replicaPort
	c.redis.await(replicaPort, "role:master", "INFO", "replication")
	c.r1.Eventually("a name can be claimed again", func() bool {
		err := refusalOf(c.r1.Client.Create(ctx, api.CreateRequest{Name: "one", Node: "b"}, ""))
		if api.CodeOf(err) != api.CodeUnavailable {
			c.wantCode(err, api.CodeAlreadyExists, "node a")
		}
		return api.CodeOf(err) == api.CodeAlreadyExists
	})
	c.redis.await(replicaPort, "a ", "HGET", directoryKey, "sandbox/one")
	c.setIdleTTL("two", time.Second)
	c.r2.AwaitStatus("two", api.StatusParked)
	if stats, err := c.r2.Client.Stats(ctx, one); err != nil || stats.InFlight != 1 {
		t.Errorf("the stream did not outlast the failover: %+v, %v", stats, err)
	}
	c.r1.Check(open.Body.Close())
	c.wantServed("two", "two")
}

func strangersAreRefused(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	address := net.JoinHostPort(c.b.Host.Address().String(), "7071")
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	if response, err := client.Get("https://" + address + cluster.PathWorkspace); err == nil {
		_ = response.Body.Close()
		t.Errorf("a client with no certificate got %s", response.Status)
	}
	for _, m := range c.members() {
		wrong := m.clientWith("wrong")
		_, listErr := wrong.List(ctx, api.SandboxFilter{})
		_, getErr := wrong.Get(ctx, "two")
		for _, err := range []error{listErr, getErr, refusalOf(wrong.Create(ctx, api.CreateRequest{}, "key")), wrong.ForgetNode(ctx, "b")} {
			c.wantCode(err, api.CodeUnauthorized, "")
		}
		if strings.Contains(m.Log(), redisPassword) {
			t.Errorf("the log of %s has the password", m.name)
		}
	}
	node := []string{"--role", "node", "--public-url", "http://localhost", "--cluster-listen", testbed.FreeAddress()}
	for want, args := range map[string][]string{
		"another cluster key": {"--role", "router", "--cluster-key", writeClusterKey(t)},
		"WRONGPASS":           {"--role", "router", "--redis", strings.Replace(c.redis.url, redisPassword, "wrong", 1)},
		"must be the same":    {"--role", "router", "--domain", "other.test"},
		"another data folder": append(slices.Clone(node), "--node-name", "b"),
		"node a is the owner": append(slices.Clone(node), "--node-name", "c", "--workspace-owner"),
	} {
		args = append(c.args(args...), "--data", t.TempDir(), "--api", testbed.FreeAddress(), "--listen", testbed.FreeAddress())
		if got := testbed.Capture(c.r1.Program(ctx, "roused", args...)); got.Code != 1 || !strings.Contains(got.Stderr, want) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}
