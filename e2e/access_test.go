package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// openRoutes has the routes that some session token opens, by a part of their
// pattern, with the capabilities that do. The first match counts.
var openRoutes = [][2]string{
	{"GET /v1/tokens", "*"}, {"DELETE /v1/tokens/", "*"}, {"/v1/capabilities", "*"}, {"/openapi.json", "*"}, {"/healthz", "*"},
	{"GET /v1/sandboxes/{sb}$", "*"}, {"/ssh", "exec files ports"}, {"/tunnel/", "ports"}, {"/links", "ports"},
	{"/files", "files"}, {"/exec", "exec"}, {"/attach", "exec"}, {"POST /v1/sandboxes/{sb}/processes", "exec"},
	{"/processes", "exec read"}, {"/logs", "exec read"}, {"/park", "lifecycle"}, {"/wake", "lifecycle"}, {"/operations/", "lifecycle read"},
	{"/stats", "metrics read"}, {"/v1/info", "metrics read"}, {"/metrics", "metrics"},
	{"GET /v1/nodes", "metrics read"}, {"/archive", ""},
	{"GET /v1/sandboxes", "read"}, {"GET /v1/snapshots", "read"}, {"GET /v1/events", "read"},
}

func TestAccessEachCapabilityOpensItsRoutesAndNoOthers(t *testing.T) {
	r := sharedAccess(t)
	c := newContract(t, r.T)
	for _, capability := range api.Capabilities() {
		bearer := "Bearer " + r.token("--capability "+string(capability)).Secret
		for _, pattern := range slices.Sorted(maps.Keys(c.uncalled)) {
			i := slices.IndexFunc(openRoutes, func(open [2]string) bool { return strings.Contains(pattern+"$", open[0]) })
			want := i >= 0 && (openRoutes[i][1] == "*" || strings.Contains(openRoutes[i][1], string(capability)))
			// No sandbox has this name, so a call that gets through does nothing.
			request := c.request(strings.NewReplacer("{port}", "1", "{", "no-", "}", "").Replace(pattern), "")
			request.Header.Set("Authorization", bearer)
			if got := c.exchange(request); (got.Status != http.StatusForbidden) != want || got.Status == http.StatusUnauthorized {
				t.Errorf("%s with %s: %d %.200s", pattern, capability, got.Status, got.Body)
			}
		}
	}
}

func TestAccessRoutesKeepToTheDocumentAndRefuseBadInput(t *testing.T) {
	r := sharedAccess(t)
	c, links := newContract(t, r.T), "POST /v1/sandboxes/"+r.app("documented", "8080").ID+"/ports/"
	made := fromJSON[api.NewToken](t, c.call(http.StatusCreated, "POST /v1/tokens", `{"capabilities":["ports"],"sandbox":"documented","port":8080,"expires":"none"}`).Body)
	c.call(http.StatusOK, "GET /v1/sandboxes/documented", "", "Authorization", "Bearer "+made.Secret)
	c.call(http.StatusOK, "GET /v1/tokens?sandbox=documented", "")
	c.call(http.StatusOK, "GET /v1/capabilities", "")
	c.call(http.StatusOK, "PATCH /v1/policy/gates", `{}`)
	c.call(http.StatusOK, links+"8080/links", "")
	c.call(http.StatusNoContent, "DELETE /v1/tokens/"+made.ID, "")
	for pattern, tag := range c.uncalled {
		if tag == "Access" {
			t.Errorf("%s was not called", pattern)
		}
	}

	const tokens, update = "POST /v1/tokens", "PATCH /v1/sandboxes/documented"
	for _, bad := range [][3]string{
		{"capabilities", tokens, `{"capabilities":[]}`},
		{"capabilities[0]", tokens, `{"capabilities":["admin"]}`},
		{"port", tokens, `{"capabilities":["ports"],"port":80}`},
		{"port", tokens, `{"capabilities":["ports","exec"],"sandbox":"documented","port":80}`},
		{"expires", tokens, `{"capabilities":["read"],"expires":"1ms"}`},
		{"name", tokens, `{"capabilities":["read"],"name":"a\nb"}`},
		{"path", links + "8080/links", `{"path":"@elsewhere.test"}`},
		{"domain", links + "8080/links", `{"domain":"elsewhere.test"}`},
		{"open_ports[0].host", update, `{"open_ports":[{"port":1,"host":"a\r\nX: y"}]}`},
		{"open_ports[0].ready_path", update, `{"open_ports":[{"port":1,"ready_path":"/a HTTP/1.1"}]}`},
		{"open_ports[0].no_wake_paths[0]", update, `{"open_ports":[{"port":1,"no_wake_paths":["healthz"]}]}`},
		{"open_ports[0].no_wake_paths[0]", update, `{"open_ports":[{"port":1,"no_wake_paths":["/*/a"]}]}`},
		{"open_ports[0].domains[0]", update, `{"open_ports":[{"port":1,"domains":["*.a.test"]}]}`},
		{"open_ports[0].domains[0]", update, `{"open_ports":[{"port":1,"domains":["192.0.2.1"]}]}`},
		{"domains", update, `{"open_ports":[{"port":1,"domains":["80-victim.localhost"]}]}`},
		{"open_ports[1]", update, `{"open_ports":[{"port":1,"domains":["a.test"]},{"port":2,"domains":["A.test."]}]}`},
		{"open_ports[0].publish", update, `{"open_ports":[{"port":1,"publish":"a.test:80"}]}`},
	} {
		c.refused(api.CodeInvalid, bad[0], bad[1], bad[2])
	}
	c.refused(api.CodeNotFound, "", links+"81/links", "")
	c.refused(api.CodeNotFound, "", tokens, `{"capabilities":["read"],"sandbox":"nobody"}`)
	r.fails(api.CodeInvalid, "not its ID", "token revoke "+made.Secret)
	if got := r.typed("", "url documented 8080 --expires 0"); got.Code != 2 {
		t.Errorf("a link for no time gave %+v", got)
	}
}

func TestAccessALimitedTokenSeesAndWakesOnlyItsSandbox(t *testing.T) {
	r, ctx := sharedAccess(t), t.Context()
	mine, theirs := r.app("limited-mine", "8080"), r.app("limited-theirs", "8080")
	snapshot := r.Done(r.Client.Snapshot(ctx, theirs.ID, api.SnapshotRequest{Name: "s"}, ""))
	r.Park(theirs.ID)
	h := r.token("--capability read,metrics,ports,exec,files,lifecycle --sandbox limited-mine")

	r.Run("rename", mine.ID, "limited-moved")
	r.Run("rename", theirs.ID, "limited-mine")
	for _, line := range []string{
		"get limited-mine", "get nobody", "exec limited-mine -- true", "file list limited-mine /", "wake limited-mine", "logs limited-mine",
		"url limited-mine 8080", "events limited-mine", "list --parent limited-mine", "token list limited-mine", "op get " + snapshot.ID,
	} {
		if got := r.as(h, line); got.Code == 0 || !strings.Contains(got.Stderr, "forbidden: the token is limited to sandbox "+mine.ID) {
			t.Errorf("rouse %s: %+v", line, got)
		}
	}
	_, err := h.client.GetSnapshot(ctx, snapshot.SnapshotID)
	r.wantCode(err, api.CodeForbidden)
	_, err = h.client.Info(ctx)
	r.wantCode(err, api.CodeForbidden)
	r.wantRefusal(r.fetch(r.URL(theirs.ID, 8080), "Rouse-Token", h.Secret), api.CodeForbidden, "limited to sandbox")
	r.wantParked(theirs.ID)

	if got := r.as(h, "list -q"); got.Stdout != mine.ID+"\n" {
		t.Errorf("its list is %+v", got)
	}
	events, err := h.client.Events(ctx, api.EventFilter{}, 0)
	if err != nil || len(events.Items) == 0 || slices.ContainsFunc(events.Items, func(e api.Event) bool { return e.SandboxID != mine.ID }) {
		t.Errorf("its events are %+v, %v", events, err)
	}
	for _, line := range []string{"park limited-moved", "exec limited-moved -- true", "stats limited-moved", "capability"} {
		if got := r.as(h, line); got.Code != 0 {
			t.Errorf("rouse %s: %+v", line, got)
		}
	}

	narrow := r.token("--capability ports --sandbox limited-moved --port 8080")
	r.Run("ports", "open", mine.ID, "9000")
	if got := r.as(narrow, "--json get limited-moved"); got.Code != 0 || strings.Contains(got.Stdout, "hunter2") || strings.Contains(got.Stdout, `"port": 9000`) {
		t.Errorf("a token that cannot read got %+v", got)
	}
	r.wantBody(r.fetch(r.URL(mine.ID, 8080), "Rouse-Token", narrow.Secret), "limited-mine")
	r.wantRefusal(r.fetch(r.URL(mine.ID, 9000), "Rouse-Token", narrow.Secret), api.CodeForbidden, "port 8080")
	_, err = narrow.client.Link(ctx, mine.ID, 9000, api.LinkRequest{})
	r.wantCode(err, api.CodeForbidden)
	r.wantCode(narrow.client.RevokeToken(ctx, h.ID), api.CodeNotFound)
	r.Check(narrow.client.RevokeToken(ctx, narrow.ID))
	_, err = narrow.client.Permissions(ctx)
	r.wantCode(err, api.CodeUnauthorized)
}

// trickle is an upload that never ends.
type trickle struct{}

func (trickle) Read(p []byte) (int, error) { return copy(p, "x"), nil }

func TestAccessRevokingATokenClosesItsStreamsAndItsLinks(t *testing.T) {
	r := sharedAccess(t)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Limit)
	defer cancel()
	sb := r.app("revoked", "8080")
	r.Run("exec", sb.ID, "--", "truncate", "-s", "60G", "/tmp/large")
	h, address := r.token("--capability read,ports,exec,files"), sb.Ports[0].URL
	link, err := h.client.Link(ctx, sb.ID, 8080, api.LinkRequest{Expires: new(api.Duration(0))})
	if r.Check(err); !link.Token.ExpiresAt.Equal(h.ExpiresAt) {
		t.Errorf("the link lasts until %v, and its maker until %v", link.Token.ExpiresAt, h.ExpiresAt)
	}
	cookie, _, _ := strings.Cut(r.fetch(link.URL).Header.Get("Set-Cookie"), ";")
	bystander := r.echoing(address, "Rouse-Token: "+r.Token)
	upgraded := []io.Reader{r.echoing(address, "Rouse-Token: "+h.Secret), r.echoing(address, "Cookie: "+cookie)}

	sleeper := api.Program{Command: []string{"sleep", "1234"}}
	session, err := h.client.OpenSession(ctx, sb.ID, api.SessionRequest{Program: sleeper})
	r.Check(err)
	defer session.Close()
	unread, err := h.client.ReadFile(ctx, sb.ID, "/tmp/large")
	r.Check(err)
	defer unread.Close()
	download, err := h.client.ReadFile(ctx, sb.ID, "/tmp/large")
	r.Check(err)
	defer download.Close()
	logs, logged := io.Pipe()
	defer logged.Close()
	calls := map[string]func() error{
		"exec": func() error {
			_, err := h.client.Exec(ctx, sb.ID, api.ExecRequest{Program: sleeper})
			return err
		},
		"session": func() error { _, err := session.Wait(ctx, io.Discard, io.Discard); return err },
		"upload": func() error {
			_, err := h.client.WriteFile(ctx, sb.ID, "/tmp/up", trickle{}, api.WriteOptions{})
			return err
		},
		"download": func() error { _, err := io.Copy(io.Discard, download); return err },
		"logs": func() error {
			return h.client.CopyLogs(ctx, logged, sb.ID, api.MainProcess, api.LogOptions{Follow: true})
		},
	}
	ended := map[string]chan error{}
	for name, call := range calls {
		result := make(chan error, 1)
		ended[name] = result
		go func() { result <- call() }()
	}
	_, err = logs.Read(make([]byte, 1))
	r.Check(err)
	go func() { _, _ = io.Copy(io.Discard, logs) }()
	r.awaitInFlight(sb.ID, 8)

	r.Run("token", "revoke", h.ID)
	r.awaitInFlight(sb.ID, 1)
	for name, result := range ended {
		err := <-result
		if err == nil || errors.Is(err, context.DeadlineExceeded) || (name == "exec" || name == "session") && api.CodeOf(err) != api.CodeUnauthorized {
			t.Errorf("%s ended with %v", name, err)
		}
	}
	for _, conn := range upgraded {
		r.wantClosed(conn)
	}
	r.wantEcho(bystander)
	r.wantRefusal(r.fetch(link.URL), api.CodeUnauthorized, "revoked")
	r.Eventually("its programs have ended", func() bool { return !strings.Contains(r.Run("exec", sb.ID, "--", "ps"), "1234") })
}

func TestAccessLinksOutlastARestartAndGoWithTheirSandbox(t *testing.T) {
	r := ownAccess(t)
	sb := r.app("web", "8080:domain=shop.example.com")
	r.Park("web")
	h, gone := r.token("--capability ports --sandbox web"), r.token("--capability ports")
	r.Run("token", "revoke", gone.ID)
	ticket, link := r.Run("url", "web", "8080", "--path", "/echo?a=1"), printed[api.Link](r.cliUser, "url web 8080 --expires 7d --name review")

	opened := r.fetch(ticket, "Accept", "text/html")
	cookie, _, _ := strings.Cut(opened.Header.Get("Set-Cookie"), ";")
	if opened.Status != http.StatusSeeOther || opened.Header.Get("Location") != "/echo?a=1" {
		t.Fatalf("the ticket gave %+v", opened)
	}
	r.wantRefusal(r.fetch(ticket), api.CodeUnauthorized, "has been used")
	r.wantRefusal(r.fetch(sb.Ports[0].URL, "Cookie", cookie, "Origin", r.URL("sibling", 80)), api.CodeForbidden, "another site")
	r.wantParked("web")
	r.sees(`session +- +ports +`+sb.ID+`.*link +review +ports +`+sb.ID+` +8080.*cookie`, "token list web")

	r.Check(r.Restart(t.Context()))
	if echo := r.fetch(sb.Ports[0].URL+"/echo", "Cookie", cookie+"; theirs=1"); strings.Contains(echo.Body, "rouse_") || !strings.Contains(echo.Body, "theirs=1") {
		t.Errorf("the app got %+v", echo)
	}
	r.wantRefusal(r.fetch(sb.Ports[0].URL, "Rouse-Token", gone.Secret), api.CodeUnauthorized, "revoked")
	r.wantBody(r.fetch(r.Run("url", "web", "8080", "--domain", "Shop.Example.com")), "web")
	r.Run("rename", "web", "shop")
	r.wantBody(r.fetch(link.URL), "web")
	r.wantBody(r.fetch(link.URL), "web")

	r.sees(`^Gate preview: +off.*rouse port-forward`, "capability disable preview")
	r.Check(r.Restart(t.Context()))
	r.sees(`^Gate ports: +on.*^Gate preview: +off`, "capability")
	r.wantRefusal(r.fetch(link.URL), api.CodeFeatureOff, "rouse port-forward")
	for _, line := range []string{"url shop 8080", "ports open shop 9000", "new --port 80"} {
		r.fails(api.CodeFeatureOff, "rouse port-forward", line)
	}
	r.wantParked("shop")
	r.Run("set", "shop", "--label", "still=changeable")
	_, err := h.client.PrepareDial(t.Context(), "shop", 8080)
	r.Check(err)
	r.Run("capability", "enable", "preview")
	stream := r.echoing(link.URL, "Rouse-Token: "+h.Secret)
	r.sees(`^Gate preview: +off`, "policy set", r.file("gates:\r\n  Preview: false\r\n"))
	r.wantClosed(stream)
	r.sees(`^Max CPUs: +4.*^Gate preview: +off`, "policy set", r.file("max_cpus: 4"))
	r.wantRefusal(r.fetch(link.URL), api.CodeFeatureOff, "rouse port-forward")
	r.Run("capability", "enable", "preview")

	r.Run("rm", "shop")
	r.wantRefusal(r.fetch("http://shop.example.com"), api.CodeRemoved, "removed")
	r.app("web", "8080")
	r.wantRefusal(r.fetch(sb.Ports[0].URL, "Cookie", cookie), api.CodeUnauthorized, "revoked")
	r.wantRefusal(r.fetch(sb.Ports[0].URL, "Rouse-Token", h.Secret), api.CodeUnauthorized, "revoked")
	r.sees(`\A\[\]`, "--json token list")

	r.Check(r.Stop())
	stored, err := os.ReadFile(filepath.Join(r.Data, "controller", "rouse.db"))
	r.Check(err)
	for _, holds := range []string{h.Secret, r.Token, cookie, link.URL, strings.TrimSpace(ticket)} {
		secret := holds[strings.LastIndex(holds, "=")+1:]
		if bytes.Contains(stored, []byte(secret)) || strings.Contains(r.Log(), secret) {
			t.Errorf("the database or the log has the secret of %s", holds)
		}
	}
}

func (r accessRig) file(content string) string {
	path := filepath.Join(r.t.TempDir(), "file.yaml")
	r.Check(os.WriteFile(path, []byte(content), 0o644))
	return path
}
