package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	redislog "github.com/redis/go-redis/v9/logging"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/acmetest"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
	"github.com/rouse-vm/rouse/internal/textfile"
)

const (
	redisPassword = "the-clusters-redis-password"
	masterPort    = 6379
	replicaPort   = 6380
	sentinelPort  = 26379
)

// sharedRedis is Redis on a host of its own, with TLS and a password.
type sharedRedis struct {
	t         *testing.T
	host      *netns.Host
	cert, key string
	// url is for --redis, and port is the present master's.
	url  string
	port int
	kill map[int]func()
}

var quietRedis = sync.OnceFunc(redislog.Disable)

func lanHost(t *testing.T) *netns.Host {
	t.Helper()
	host := netns.HostFor(t)
	if err := host.JoinLAN(); err != nil {
		t.Fatal(err)
	}
	return host
}

func newSharedRedis(t *testing.T) *sharedRedis {
	t.Helper()
	needs.Setup(t)
	quietRedis()
	r := &sharedRedis{t: t, host: lanHost(t), port: masterPort, kill: map[int]func(){}}
	r.cert, r.key = acmetest.WriteCertificate(t, t.TempDir(), time.Hour, r.host.Address().String())
	r.url = fmt.Sprintf("rediss://:%s@%s/0", redisPassword, r.address(masterPort))
	r.start(masterPort, "")
	return r
}

func (r *sharedRedis) address(port int) string {
	return netip.AddrPortFrom(r.host.Address(), uint16(port)).String()
}

// start runs an empty server, and waits until it answers.
func (r *sharedRedis) start(port int, settings string, args ...string) {
	r.t.Helper()
	config := filepath.Join(r.t.TempDir(), "redis.conf")
	text := fmt.Sprintf("bind %s\nport 0\ntls-port %d\ntls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %[3]s\ntls-auth-clients no\ntls-replication yes\nrequirepass %[5]s\n",
		r.host.Address(), port, r.cert, r.key, redisPassword)
	if len(args) == 0 {
		text += "masterauth " + redisPassword + "\nsave \"\"\nrepl-diskless-sync-delay 0\n"
	}
	cmd := exec.Command(assets.Redis, append([]string{config}, args...)...)
	cmd.Dir = filepath.Dir(config)
	r.check(os.WriteFile(config, []byte(text+settings), 0o600))
	r.check(r.host.Do(cmd.Start))
	r.kill[port] = sync.OnceFunc(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	r.t.Cleanup(r.kill[port])
	r.await(port, "PONG", "PING")
}

// withSentinels adds a replica, and Sentinels that fail over after that long.
func (r *sharedRedis) withSentinels(count int, downAfter time.Duration) *sharedRedis {
	r.t.Helper()
	r.start(replicaPort, fmt.Sprintf("replicaof %s %d\n", r.host.Address(), masterPort))
	r.await(replicaPort, "master_link_status:up", "INFO", "replication")
	r.url = fmt.Sprintf("rediss://:%s@%s/0?master_name=rouse", redisPassword, r.address(sentinelPort))
	for i := range count {
		r.start(sentinelPort+i, fmt.Sprintf("sentinel monitor rouse %s %d %d\nsentinel auth-pass rouse %s\nsentinel down-after-milliseconds rouse %d\nsentinel failover-timeout rouse 10000\n",
			r.host.Address(), masterPort, count/2+1, redisPassword, downAfter.Milliseconds()), "--sentinel")
		if i > 0 {
			r.url += "&addr=" + r.address(sentinelPort+i)
		}
	}
	for i := range count {
		r.await(sentinelPort+i, fmt.Sprintf("slaves=1,sentinels=%d", count), "INFO", "sentinel")
	}
	return r
}

func (r *sharedRedis) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// do returns the answer to a command as text, or else the error.
func (r *sharedRedis) do(port int, command ...any) string {
	roots, _ := textfile.Roots(r.cert)
	client := redis.NewClient(&redis.Options{
		Addr: r.address(port), Password: redisPassword, TLSConfig: &tls.Config{RootCAs: roots},
		Protocol: 2, DisableIdentity: true, DialerRetries: 1, MaxRetries: -1, DialTimeout: testbed.Limit, ReadTimeout: testbed.Limit,
	})
	defer client.Close()
	answer, err := client.Do(context.Background(), command...).Result()
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(answer)
}

func (r *sharedRedis) await(port int, want string, command ...any) {
	r.t.Helper()
	var got string
	if testbed.Poll(r.t.Context(), func() (bool, error) { got = r.do(port, command...); return strings.Contains(got, want), nil }) != nil {
		r.t.Fatalf("%v at port %d gives %q, and not %q", command, port, got, want)
	}
}

// member is a roused on a host of its own.
type member struct {
	*testbed.T
	name string
}

// clusterRig is two routers and two nodes, of which a owns the workspace.
type clusterRig struct {
	t            *testing.T
	redis        *sharedRedis
	keyFile      string
	a, b, r1, r2 member
}

func writeClusterKey(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cluster.key")
	if err := os.WriteFile(path, []byte(rand.Text()+rand.Text()+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func newCluster(t *testing.T, redis *sharedRedis, nodeArgs ...string) clusterRig {
	t.Helper()
	c := clusterRig{t: t, redis: redis, keyFile: writeClusterKey(t)}
	c.a = c.node("a", append(slices.Clone(nodeArgs), "--workspace-owner")...)
	c.b = c.node("b", nodeArgs...)
	c.r1, c.r2 = c.router("r1"), c.router("r2")
	return c
}

// args are what every member is given.
func (c clusterRig) args(more ...string) []string {
	return append([]string{"--redis", c.redis.url, "--redis-ca-file", c.redis.cert, "--cluster-key", c.keyFile}, more...)
}

func (c clusterRig) node(name string, args ...string) member {
	c.t.Helper()
	host := lanHost(c.t)
	args = append(c.args("--role", "node", "--node-name", name, "--public-url", "http://localhost:8080", "--spares", "0",
		"--cluster-listen", net.JoinHostPort(host.Address().String(), "7071")), args...)
	return member{testbed.NewWith(c.t, testbed.Options{Host: host, Args: args}), name}
}

func (c clusterRig) router(name string) member {
	c.t.Helper()
	return member{testbed.NewWith(c.t, testbed.Options{Host: lanHost(c.t), Args: c.args("--role", "router")}), name}
}

func (c clusterRig) members() []member { return []member{c.r1, c.r2, c.a, c.b} }

// run runs a subtest on the same cluster. Later ones rely on what earlier ones leave, so none runs after a failure.
func (c clusterRig) run(name string, test func(c clusterRig)) {
	if c.t.Failed() {
		return
	}
	c.t.Run(name, func(t *testing.T) {
		c.t, c.redis.t = t, t
		for _, m := range []*member{&c.a, &c.b, &c.r1, &c.r2} {
			m.T = m.In(t)
		}
		test(c)
	})
}

// namedApp asks for a sandbox whose app answers with its name.
func namedApp(name, node string) api.CreateRequest {
	request := testbed.App("-name", name)
	request.Name, request.Node, request.WaitPort = name, node, testbed.AppPort
	return request
}

// withApps makes the sandbox one on node a and two on node b, side by side.
func (c clusterRig) withApps() clusterRig {
	c.t.Helper()
	c.awaitNodes("a UP, b UP", c.members()...)
	c.r1.NeedApp()
	one, err := c.r1.Client.Create(c.t.Context(), namedApp("one", "a"), "")
	c.r1.Check(err)
	c.r1.Create(namedApp("two", "b"))
	c.r1.Done(one, nil)
	return c
}

// wantServed has both routers ask a sandbox's app for its name.
func (c clusterRig) wantServed(ref, name string) {
	c.t.Helper()
	for _, router := range []member{c.r1, c.r2} {
		if got := router.Get(ref, "/").Body; got != name {
			c.t.Fatalf("through %s, %s is %q and not %q", router.name, ref, got, name)
		}
	}
}

func (c clusterRig) wantCode(err error, code api.Code, detail string) {
	c.t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), detail) {
		c.t.Fatalf("got %v, want %s with %q", err, code, detail)
	}
}

// awaitNodes waits until each of these members lists the nodes like "a UP, b DOWN".
func (c clusterRig) awaitNodes(want string, members ...member) {
	c.t.Helper()
	for _, m := range members {
		m.Eventually(m.name+" sees "+want, func() bool {
			nodes, _ := m.Client.Nodes(c.t.Context())
			var got []string
			for _, node := range nodes {
				got = append(got, node.Name+" "+string(node.Status))
			}
			return strings.Join(got, ", ") == want
		})
	}
}

// stream opens a response that never ends by itself.
func (c clusterRig) stream(router member, ref string, fields ...string) *http.Response {
	c.t.Helper()
	request := router.Request(http.MethodGet, ref, "/ticks?n=1&every=1h", nil)
	for pair := range slices.Chunk(fields, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := router.HTTP.Do(request)
	router.Check(err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		c.t.Fatalf("a stream gave %s", response.Status)
	}
	return response
}

func (c clusterRig) setIdleTTL(ref string, idle time.Duration) {
	c.t.Helper()
	_, err := c.r2.Client.Update(c.t.Context(), ref, api.UpdateRequest{IdleTTL: new(api.Duration(idle))})
	c.r2.Check(err)
}

// clientWith calls a member with another token.
func (m member) clientWith(token string) *api.Client {
	client, err := api.NewClient(m.API, token)
	m.Check(err)
	return client
}
