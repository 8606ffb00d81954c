package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// None of these waits after a write: by its answer, every node has it.

func tokensWorkEverywhere(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	setAppPort(t, c.r1.T, "two", api.Port{Port: testbed.AppPort})
	defer setAppPort(t, c.r1.T, "two", api.Port{Port: testbed.AppPort, Public: true})
	capabilities := []api.Capability{api.CapabilityRead, api.CapabilityPorts}
	wide, err := c.b.Client.CreateToken(ctx, api.TokenRequest{Capabilities: capabilities})
	c.b.Check(err)
	limited, err := c.r1.Client.CreateToken(ctx, api.TokenRequest{Capabilities: append(capabilities, api.CapabilityMetrics), Sandbox: "two"})
	c.r1.Check(err)
	for _, m := range c.members() {
		for secret, want := range map[string]int{wide.Secret: 2, limited.Secret: 1} {
			if page, err := m.clientWith(secret).List(ctx, api.SandboxFilter{}); err != nil || len(page.Items) != want {
				t.Fatalf("at %s a token lists %+v, %v", m.name, page, err)
			}
		}
		// One lacks the capability, and the other may not see beyond its sandbox.
		for _, secret := range []string{wide.Secret, limited.Secret} {
			if status, _ := scrapeWith(t, m.T, secret); status != http.StatusForbidden {
				t.Errorf("at %s /metrics gave a token %d", m.name, status)
			}
		}
		_, err = m.clientWith(limited.Secret).Get(ctx, "one")
		c.wantCode(err, api.CodeForbidden, "limited")
		c.wantCode(refusalOf(m.clientWith(wide.Secret).Create(ctx, api.CreateRequest{}, "key")), api.CodeForbidden, "admin")
	}
	link, err := c.r2.clientWith(wide.Secret).Link(ctx, "two", testbed.AppPort, api.LinkRequest{Expires: new(api.Duration(0))})
	c.r2.Check(err)
	follow := func() int {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, link.URL, nil)
		c.r1.Check(err)
		return c.r1.Send(request).Status
	}
	if tokens, err := c.r2.Client.Tokens(ctx, ""); err != nil || len(tokens) != 3 || follow() != http.StatusOK {
		t.Fatalf("the tokens are %+v, %v, and the link gives %d", tokens, err, follow())
	}

	for _, token := range []api.NewToken{wide, limited} {
		open := c.stream(c.r2, "two", "Rouse-Token", token.Secret) //nolint:bodyclose // stream closes it.
		c.r1.Check(c.r1.clientWith(token.Secret).RevokeToken(ctx, token.ID))
		for _, m := range c.members() {
			_, err := m.clientWith(token.Secret).Get(ctx, "two")
			c.wantCode(err, api.CodeUnauthorized, "")
		}
		if _, err := io.ReadAll(open.Body); err == nil {
			t.Error("a revoked token's stream ended as if it were whole")
		}
	}
	if status := follow(); status != http.StatusUnauthorized {
		t.Errorf("the link of a revoked token gives %d", status)
	}
	link, err = c.r2.Client.Link(ctx, "two", testbed.AppPort, api.LinkRequest{Expires: new(api.Duration(0))})
	c.r2.Check(err)
	c.a.Check(c.a.Client.RevokeToken(ctx, link.Token.ID))
	if status := follow(); status != http.StatusUnauthorized {
		t.Errorf("a revoked link gives %d", status)
	}
}

// recordsWorkEverywhere leaves the template small, and its secret PASSWORD.
func recordsWorkEverywhere(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	_, err := c.r1.Client.PutSecret(ctx, "PASSWORD", api.SecretRequest{Value: "first"})
	c.r1.Check(err)
	_, err = c.b.Client.PutTemplate(ctx, api.Template{Name: "small", Settings: api.Settings{Image: testbed.AppImage, Memory: 128 * api.MiB, Secrets: []string{"PASSWORD"}}})
	c.b.Check(err)
	id := c.r2.Create(api.CreateRequest{Template: "small", Node: "b"}).ID
	wantText(t, runScript(c.r2.T, id, "echo $PASSWORD"), "first\n")
	c.wantCode(c.r1.Client.RemoveSecret(ctx, "PASSWORD"), api.CodeInUse, id)

	change, err := c.r1.Client.PutSecret(ctx, "PASSWORD", api.SecretRequest{Value: "second", Redeliver: true})
	if err != nil || !slices.Equal(change.Stale, []string{id}) || len(change.Operations) != 1 || change.Secret.Version != 2 {
		t.Fatalf("got %+v, %v", change, err)
	}
	c.r1.Done(change.Operations[0], nil)
	wantText(t, runScript(c.r2.T, id, "echo $PASSWORD"), "second\n")
	c.r2.Run("rm", id)

	c.r2.Run("capability", "disable", "preview")
	wantRouterProblem(t, c.r1.Send(c.r1.Request(http.MethodGet, "two", "/", nil)), http.StatusForbidden, api.CodeFeatureOff, "")
	c.r2.Run("capability", "enable", "preview")
	c.wantServed("two", "two")

	everything := c.redis.do(c.redis.port, "EVAL", `local all = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('TYPE', key).ok == 'hash' then all[#all + 1] = redis.call('HGETALL', key) end
		end
		return all`, 0)
	for _, hidden := range []string{"second", "PASSWORD", c.r1.Token, c.b.Host.Address().String()} {
		if strings.Contains(everything, hidden) || !strings.Contains(everything, "sandbox/two") {
			t.Errorf("with or without %s, Redis holds %q", hidden, everything)
		}
	}
}

func createsArePlaced(c clusterRig) {
	t, ctx := c.t, c.t.Context()
	small := testbed.App()
	c.r1.Run("nodes", "cordon", "a")
	if got := c.b.Run("nodes"); !strings.Contains(got, "UP,CORDONED") || !strings.Contains(got, "owner") {
		t.Errorf("the nodes are\n%s", got)
	}
	// Retries that overlap, at every address.
	ids := make([]string, 8)
	var group sync.WaitGroup
	for i := range ids {
		group.Go(func() {
			op, _ := c.members()[i%4].Client.Create(ctx, small, "the key")
			ids[i] = op.ID
		})
	}
	group.Wait()
	op := c.r2.Done(c.r2.Client.Create(ctx, small, "the key"))
	if slices.ContainsFunc(ids, func(id string) bool { return id != "" && id != op.ID }) || c.r1.Sandbox(op.SandboxID).Node != "b" {
		t.Fatalf("the key gave %v, and then %+v", ids, op)
	}

	c.r2.Run("nodes", "cordon", "b")
	c.wantCode(refusalOf(c.r1.Client.Create(ctx, small, "another key")), api.CodeWorkspaceFull, "cordoned")
	c.r2.Run("nodes", "uncordon", "a")
	for key := range strings.FieldsSeq(strings.Trim(c.redis.do(c.redis.port, "KEYS", "*:key:*"), "[]")) {
		wantText(t, c.redis.do(c.redis.port, "DEL", key), "1")
	}
	wantText(t, c.r1.Done(c.r1.Client.Create(ctx, small, "the key")).ID, op.ID)
	c.wantCode(refusalOf(c.r1.Client.Create(ctx, api.CreateRequest{}, "the key")), api.CodeInvalid, "another request")
	c.r2.Run("nodes", "uncordon", "b")

	// The name has passed to a sandbox on the other node when its removal is retried.
	c.r1.Run("rename", op.SandboxID, "passing")
	removal := c.r1.Done(c.r1.Client.Remove(ctx, "passing", "remove it"))
	c.r1.Run("rename", "one", "passing")
	wantText(t, c.r2.Done(c.r2.Client.Remove(ctx, "passing", "remove it")).ID, removal.ID)
	c.r1.Run("rename", "passing", "one")

	c.wantCode(refusalOf(c.r1.Client.Create(ctx, api.CreateRequest{Node: "c"}, "")), api.CodeNotFound, "no node")
	c.wantCode(c.r1.Client.ForgetNode(ctx, "b"), api.CodeWrongStatus, "is up")
	if page, err := c.r1.Client.List(ctx, api.SandboxFilter{}); err != nil || len(page.Items) != 2 {
		t.Errorf("left are %+v, %v", page.Items, err)
	}
}
