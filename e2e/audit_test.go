package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestTheAuditTrailAndTheLogSayWhoDidWhat(t *testing.T) {
	l := ownLife(t, "--log-format", "json")
	const value = "hunter2-is-the-value"
	_, err := l.Client.PutSecret(t.Context(), "KEY", api.SecretRequest{Value: value})
	l.Check(err)
	box := fromJSON[api.Sandbox](t, l.Run("new", "--name", "web", "--memory", "128MiB", "--env", "PASSWORD="+value, "--json"))
	token, err := l.Client.CreateToken(t.Context(), api.TokenRequest{Name: "ci", Capabilities: []api.Capability{api.CapabilityExec, api.CapabilityFiles}})
	l.Check(err)

	c := newContract(t, l.T)
	bearer := "Bearer " + token.Secret
	c.call(http.StatusOK, "POST /v1/sandboxes/web/exec", `{"command": ["echo", "`+value+`"]}`, "Authorization", bearer)
	c.call(http.StatusOK, "GET /v1/sandboxes/web/files/content?path=/etc/passwd", "", "Authorization", bearer)
	c.call(http.StatusOK, "GET /v1/sandboxes/web", "", "Authorization", bearer)
	refusal := c.call(http.StatusForbidden, "DELETE /v1/sandboxes/web", "", "Authorization", bearer)
	c.call(http.StatusUnauthorized, "GET /v1/sandboxes/web", "", "Authorization", "Bearer "+value)
	c.call(http.StatusNotFound, "DELETE /v1/secrets/"+value, "")
	c.call(http.StatusForbidden, "DELETE /v1/templates/"+l.Token, "", "Authorization", bearer)
	atRouter, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+l.Listen+"/v1/sandboxes/web/tunnel/80", nil)
	l.Check(err)
	atRouter.Header.Set("Rouse-Token", token.Secret)
	l.Send(atRouter)
	// A change is acknowledged only once it is durable, and its entry is never later.
	l.Run("secret", "remove", "KEY")
	l.Kill()
	l.Check(l.Restart(t.Context()))

	stored := l.Run("audit", "--json")
	entries := fromJSON[[]api.AuditEntry](t, stored)
	var got []string
	for _, e := range entries[:len(entries)-1] {
		got = append(got, strings.NewReplacer(token.ID, "CI", box.ID, "WEB").Replace(strings.Join(strings.Fields(
			fmt.Sprintln(e.TokenID, e.TokenName, e.Action, e.Status, e.Code, e.SandboxID, e.Path, e.Object)), " ")))
	}
	if want := []string{
		"admin putSecret 200 /v1/secrets/KEY",
		"admin createSandbox 202 WEB /v1/sandboxes",
		"admin createToken 201 /v1/tokens CI",
		"CI ci exec 200 WEB /v1/sandboxes/web/exec",
		"CI ci readFile 200 WEB /v1/sandboxes/web/files/content /etc/passwd",
		"CI ci removeSandbox 403 forbidden WEB /v1/sandboxes/web",
		"getSandbox 401 unauthorized WEB /v1/sandboxes/{sb}",
		"admin removeSecret 404 notFound /v1/secrets/{name}",
		"CI ci removeTemplate 403 forbidden /v1/templates/REDACTED",
		"CI ci prepareTunnel 403 forbidden WEB /v1/sandboxes/web/tunnel/80",
	}; !slices.Equal(got, want) || entries[len(got)].Path != "/v1/secrets/KEY" {
		t.Fatalf("got\n%s\nand %+v, want\n%s", strings.Join(got, "\n"), entries[len(got)], strings.Join(want, "\n"))
	}
	for _, secret := range []string{value, l.Token, token.Secret} {
		if strings.Contains(stored+l.Log(), secret) {
			t.Errorf("the trail or the log holds %q", secret)
		}
	}
	table := l.Run("audit", "web", "--token", token.ID, "--refused", "--since", "1h")
	if strings.Count(table, "\n") != 3 || !strings.Contains(table, refusal.Header.Get(api.RequestIDHeader)) || !strings.Contains(table, "127.0.0.1") {
		t.Errorf("the token's refusals on web are\n%s", table)
	}

	var story []string
	for line := range strings.Lines(l.Log()) {
		var record struct{ Msg, Request, Operation, Sandbox string }
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			t.Errorf("not JSON: %s", line)
		}
		if record.Operation == entries[1].OperationID && record.Sandbox == box.ID {
			story = append(story, record.Msg+record.Request)
		}
	}
	if slices.Sort(story); !slices.Equal(story, []string{"API request" + entries[1].RequestID, "an operation has succeeded"}) {
		t.Errorf("of the create, the log has %q", story)
	}
}
