package e2e

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestAPIDoesWhatItsDocumentSays(t *testing.T) {
	server := testbed.New(t)
	c := newContract(t, server)
	const ok, gone, web = http.StatusOK, http.StatusNoContent, "/v1/sandboxes/web"

	c.call(ok, "GET /healthz", "", "Authorization", "")
	for _, path := range []string{"/metrics", "/openapi.json", "/v1/info", "/v1/images", "/v1/policy", "/v1/templates", "/v1/secrets", "/v1/sandboxes", "/v1/events", "/v1/audit"} {
		if reply := c.call(ok, "GET "+path, ""); strings.Contains(reply.Body, `"items":null`) {
			t.Errorf("%s: %s", path, reply.Body)
		}
	}
	c.call(ok, "PUT /v1/policy", `{"max_cpus": 1, "max_memory": "1GiB", "max_idle_ttl": "1d", "max_ttl": "7d"}`)
	c.call(ok, "PUT /v1/secrets/KEY", `{"value": "hunter2"}`)
	c.call(ok, "GET /v1/secrets", "")
	c.call(gone, "DELETE /v1/secrets/KEY", "")
	c.call(ok, "PUT /v1/templates/small", `{"memory": "128MiB", "ports": [{"port": 80, "public": true}], "env": {"A": "1"}, "ttl": "1d",
		"hooks": {"on_wake": {"command": ["true"], "timeout": "1m"}}, "snapshot_schedule": {"every": "1h", "keep": 2},
		"network_policy": {"deny_out": ["8.8.8.0/24"]}, "ceilings": {"max_ttl": "2d"}}`)
	c.call(ok, "GET /v1/templates/small", "")

	created := c.operate("POST /v1/sandboxes", `{"name": "web", "template": "small", "idle_ttl": "1h", "labels": {"team": "a"}}`)
	c.call(gone, "DELETE /v1/templates/small", "")
	changed := fromJSON[api.Sandbox](t, c.call(ok, "PATCH "+web, `{"ttl": "none", "open_ports": [{"port": 81}]}`).Body)
	if changed.ID != created.SandboxID || changed.TTL != 0 || changed.IdleTTL.String() != "1h" || len(changed.Ports) != 2 {
		t.Errorf("after the update: %+v", changed)
	}
	c.call(ok, "GET "+web+"/stats", "")
	c.call(ok, "PUT "+web+"/network", `{"allow_out": ["10.88.9.9"], "notices": ["ignored"]}`)
	for _, path := range []string{"/network", "/network/log", "/network/check?target=db.internal:5432"} {
		c.call(ok, "GET "+web+path, "")
	}
	c.call(ok, "POST "+web+"/exec", `{"command": ["echo", "hi"]}`)
	c.call(ok, "GET "+web+"/processes", "")
	c.call(ok, "GET "+web+"/files?path=/etc", "")

	parked := fromJSON[api.Operation](t, c.call(http.StatusAccepted, "POST "+web+"/park?wait=2m", "").Body)
	if parked.Status != api.OperationSucceeded {
		t.Errorf("a park with a wait answered %+v", parked)
	}
	c.call(ok, "GET "+web, "")
	if woke := c.operate("POST "+web+"/wake", ""); woke.Wake == "" {
		t.Errorf("the wake has no depth: %+v", woke)
	}
	if forked := c.operate("POST "+web+"/fork", `{"names": ["child"]}`); len(forked.Children) != 1 {
		t.Errorf("got %+v", forked)
	}
	snapshot := "/v1/snapshots/" + c.operate("POST "+web+"/snapshots", `{"name": "first", "with_memory": true}`).SnapshotID
	c.call(ok, "GET "+web+"/snapshots", "")
	c.call(ok, "GET "+snapshot, "")
	c.operate("POST "+snapshot+"/restore", `{"with_memory": true}`)
	c.operate("POST /v1/snapshots/import?name=imported&cpus=1&memory=128MiB&trust=true", c.call(ok, "GET "+snapshot+"/archive", "").Body)
	c.refused(api.CodeInvalid, "memory", "POST /v1/snapshots/import?memory=lots", "")
	c.call(gone, "DELETE "+snapshot, "")
	server.NeedApp()
	c.operate("POST "+web+"/upgrade", `{"image": "`+testbed.AppImage+`"}`)
	c.call(gone, "DELETE /v1/images/"+testbed.AppImage, "")
	c.operate("DELETE "+web, "")
	for _, path := range []string{"/v1/sandboxes", "/v1/sandboxes?status=terminated", "/v1/events"} {
		c.call(ok, "GET "+path, "")
	}

	node := "/v1/nodes/" + fromJSON[api.Page[api.Node]](t, c.call(ok, "GET /v1/nodes", "").Body).Items[0].Name
	c.call(ok, "PATCH "+node, `{"cordoned": false}`)
	// Only a cluster has a node that can be forgotten.
	c.refused(api.CodeWrongStatus, "", "DELETE "+node, "")
	delete(c.uncalled, "DELETE /v1/nodes/{name}")

	for pattern, tag := range c.uncalled {
		// The routes that stream, and their neighbours, have tests of their own.
		if !slices.Contains([]string{"Processes", "Files", "Images", "Access", "Tunnels"}, tag) {
			t.Errorf("%s (%s) is in the document and was not called", pattern, tag)
		}
	}
}

func TestAPINeedsTheTokenOnEveryRouteButHealth(t *testing.T) {
	c := newContract(t, testbed.Shared(t))
	for pattern := range c.uncalled {
		if line := strings.NewReplacer("{", "", "}", "").Replace(pattern); line != "GET /healthz" {
			c.refused(api.CodeUnauthorized, "", line, "", "Authorization", "")
			c.refused(api.CodeUnauthorized, "", line, "", "Authorization", "Bearer wrong")
		}
	}
}

func TestAPIRefusesBadInputAndKeepsNothingOfIt(t *testing.T) {
	c := newContract(t, testbed.New(t))
	const create = "POST /v1/sandboxes"
	for body, field := range map[string]string{
		`{"name": "Web_1"}`: "name", `{"memory": "100MiB"}`: "memory", `{"memory": -16777216}`: "memory", `{"cpus": 100000}`: "cpus",
		`{"cpus": -1}`: "cpus", `{"ttl": "-1s"}`: "ttl", `{"idle_ttl": "1ms"}`: "idle_ttl", `{"ports": [{"port": 0}]}`: "ports[0].port",
		`{"ports": [{"port": 80}, {"port": 80}]}`: "ports[1].port", `{"labels": {"a b": ""}}`: "labels", `{"colour": "red"}`: "colour",
		`{"command": [null]}`: "command[0]", `{"hooks": {"on_boot": {"command": []}}}`: "hooks.on_boot.command", `{"name": `: "",
	} {
		c.refused(api.CodeInvalid, field, create, body)
	}
	c.refused(api.CodeEgressNotPermitted, "network_policy.allow_out[0]", create, `{"network_policy": {"allow_out": ["10.0.0.0/8"]}}`)
	c.refused(api.CodeTooLarge, "", create, `{"name": "`+strings.Repeat("x", 1<<20)+`"}`)
	c.refused(api.CodeInvalid, "Content-Type", create, `name: web`, "Content-Type", "application/yaml")
	c.refused(api.CodeInvalid, "Idempotency-Key", create, `{}`, "Idempotency-Key", strings.Repeat("k", 256))
	c.refused(api.CodeInvalid, "max_cpus", "PUT /v1/policy", `{"max_cpus": -1}`)
	c.refused(api.CodeInvalid, "name", "PUT /v1/templates/"+url.PathEscape("../x"), `{}`)
	c.refused(api.CodeInvalid, "value", "PUT /v1/secrets/KEY", `{"value": ""}`)
	c.refused(api.CodeInvalid, "cursor", "GET /v1/events?cursor=next", "")
	c.refused(api.CodeInvalid, "cursor", "GET /v1/sandboxes?cursor=%00%ff", "")
	for _, line := range []string{
		"GET /v1/sandboxes/none", "DELETE /v1/sandboxes/none", "POST /v1/sandboxes/none/park", "POST /v1/sandboxes/none/wake",
		"POST /v1/sandboxes/none/fork", "GET /v1/sandboxes/none/stats", "GET /v1/sandboxes/none/snapshots", "GET /v1/snapshots/none",
		"DELETE /v1/snapshots/none", "POST /v1/snapshots/none/restore", "GET /v1/operations/none?wait=5m", "GET /v1/events?sandbox=none",
		"GET /v1/sandboxes?parent=none", "GET /v1/templates/none", "DELETE /v1/templates/none", "DELETE /v1/secrets/NONE",
		"GET /v1/templates/" + strings.Repeat("x", 40_000),
	} {
		c.refused(api.CodeNotFound, "", line, "")
	}
	for _, path := range []string{"/v1/sandboxes", "/v1/events", "/v1/templates", "/v1/secrets"} {
		if reply := c.call(http.StatusOK, "GET "+path, ""); !strings.Contains(reply.Body, `"items":[]`) {
			t.Errorf("%s: %s", path, reply.Body)
		}
	}
}

func TestAPIRunsARepeatedKeyOnceAlsoAcrossARestart(t *testing.T) {
	server := testbed.New(t)
	c := newContract(t, server)
	const key, create, body = "Idempotency-Key", "POST /v1/sandboxes", `{"memory": "128MiB"}`
	c.refused(api.CodeInvalid, "memory", create, `{"memory": 1}`, key, "create")

	started, errs := make([]api.Operation, 8), make([]error, 8)
	var callers sync.WaitGroup
	for i := range started {
		callers.Go(func() {
			started[i], errs[i] = server.Client.Create(t.Context(), api.CreateRequest{Settings: api.Settings{Memory: 128 * api.MiB}}, "create")
		})
	}
	callers.Wait()
	created := c.operate(create, body, key, "create")
	for i, op := range started {
		if errs[i] != nil || op.ID != created.ID {
			t.Errorf("caller %d got %+v, %v; want %s", i, op, errs[i], created.ID)
		}
	}
	c.refused(api.CodeInvalid, key, create, `{"memory": "256MiB"}`, key, "create")

	sandbox := "POST /v1/sandboxes/" + created.SandboxID
	first := map[string]string{}
	for _, verb := range []string{"/fork", "/park", "/wake"} {
		first[verb] = c.operate(sandbox+verb, "", key, verb).ID
	}
	server.Check(server.Restart(t.Context()))
	for verb, id := range first {
		if again := c.operate(sandbox+verb, "", key, verb); again.ID != id {
			t.Errorf("%s ran again, as %s", verb, again.ID)
		}
	}
	all, err := server.Client.List(t.Context(), api.SandboxFilter{})
	if err != nil || len(all.Items) != 2 || server.Sandbox(created.SandboxID).Status != api.StatusParked {
		t.Errorf("want a parked sandbox and one child: got %+v, %v", all.Items, err)
	}
}

func TestAPIPagesHoldEachItemOnce(t *testing.T) {
	server := testbed.Shared(t)
	labels := api.Labels{"test": t.Name() + " a&b=c,d;é%"}
	parent := server.Create(api.CreateRequest{Settings: api.Settings{Memory: 64 * api.MiB, Labels: labels}})
	server.Create(api.CreateRequest{Settings: api.Settings{Memory: 64 * api.MiB}})
	want := []string{parent.ID}
	for _, child := range server.Done(server.Client.Fork(t.Context(), parent.ID, api.ForkRequest{Count: 2}, "")).Children {
		server.RemoveLater(child.SandboxID)
		want = append(want, child.SandboxID)
	}
	slices.Sort(want)
	for _, filter := range []api.SandboxFilter{{Labels: labels}, {Lineage: want[1]}} {
		filter.Limit = 2
		if page, err := server.Client.List(t.Context(), filter); err != nil || len(page.Items) != 2 || page.Next == "" {
			t.Errorf("the first page: %+v, %v", page, err)
		}
		var got []string
		for sandbox, err := range server.Client.AllSandboxes(t.Context(), filter) {
			server.Check(err)
			got = append(got, sandbox.ID)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%+v: got %q, want %q", filter, got, want)
		}
	}

	whole, err := server.Client.Events(t.Context(), api.EventFilter{Sandbox: parent.ID}, 0)
	server.Check(err)
	var paged []api.Event
	for event, err := range server.Client.AllEvents(t.Context(), api.EventFilter{Sandbox: parent.ID, Paging: api.Paging{Limit: 1}}) {
		server.Check(err)
		paged = append(paged, event)
	}
	if len(paged) < 4 || !slices.Equal(paged, whole.Items) {
		t.Errorf("one at a time: %+v\nat once: %+v", paged, whole.Items)
	}
}
