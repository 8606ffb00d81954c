package e2e

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// saves writes a file in the CLI's working folder.
func (u cliUser) saves(name, content string) {
	u.t.Helper()
	u.Check(os.WriteFile(filepath.Join(u.Root, name), []byte(content), 0o600))
}

// pipes runs a line that must succeed, with input, and returns its output.
func (u cliUser) pipes(input, line string) string {
	u.t.Helper()
	got := u.typed(input, line)
	if got.Code != 0 {
		u.t.Fatalf("rouse %s: %+v", line, got)
	}
	return got.Stdout
}

func TestCLIRunsTheManualsTemplateUnderAPolicy(t *testing.T) {
	u := cliUser{testbed.New(t), t}
	manual, err := os.ReadFile("../docs/templates.md")
	u.Check(err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(manual))[1]
	u.saves("web.yaml", "\uFEFF"+strings.ReplaceAll(example, "\n", "\r\n"))
	u.sees("^Saved template web", "template set web.yaml")
	u.sees(`^Hook before park: +sync \(at most 5s\)`, "template get web")

	original := u.sees("", "template get web --json")
	if copied := u.pipes(original, "template set copy - --json"); copied != strings.Replace(original, `"web"`, `"copy"`, 1) {
		t.Errorf("the copy differs:\n%s\n%s", copied, original)
	}
	u.sees(`^copy +base +- +128MiB +8080:public +5m +-\nweb `, "template list")
	u.sees(`\Aweb\n`, "__complete template get w")

	u.pipes("{max_memory: 256MiB, maxIdleTTL: 1h}", "policy set -")
	u.sees(`^Max CPUs: +no limit\nMax memory: +256MiB\nMax idle TTL: +1h`, "policy get")
	u.fails(api.CodePolicyViolation, "the workspace policy allows at most 256MiB", "new --template web --memory 512MiB")
	u.fails(api.CodePolicyViolation, "template web allows at most 7d", "new --template web --ttl 8d")

	web := printed[api.Sandbox](u, "new --template web --name web --memory 192MiB --env EXTRA=1 --wait-port 8080")
	u.sees(`\Apreview 1\n\z`, "exec web -- sh -c", "echo $MODE $EXTRA")
	if web.Memory != 192*api.MiB || web.Labels["team"] != "search" || web.Template != "web" {
		t.Errorf("got %+v", web)
	}
	u.sees("^Removed web\nRemoved copy", "template remove web copy")
	u.fails(api.CodePolicyViolation, "idle_ttl", "set web --idle-ttl 2h")
	u.pipes("{}", "policy set -")
	u.sees("^Updated web", "set web --idle-ttl 2h")
}

func TestCLIPointsAtTheLineOfAMistakeInAFile(t *testing.T) {
	u := cliUser{testbed.Shared(t), t}
	const template, policy, network = "template set faulty", "policy set", "new --network-policy"
	for _, c := range []struct {
		line, content string
		code          api.Code
		want          string
	}{
		{template, "cpus: 1\nmemroy: 1GiB", api.CodeInvalid, "memroy: unknown key"},
		{template, "cpus: 1\nmemory: 100MiB", api.CodeInvalid, "memory: is 100MiB"},
		{template, "{\"ports\": [80,\n80]}", api.CodeInvalid, "ports[1].port: 80 is given twice"},
		{template, "hooks:\n  onBoot: {command: x, timeout: 1h}", api.CodeInvalid, "hooks.on_boot.timeout"},
		{template, "ceilings: {max_ttl: 1h}\nttl: 2h", api.CodePolicyViolation, "ttl: is 2h"},
		{policy, "max_cpus: 1\nmax_memory: 512", api.CodeInvalid, "max_memory: is 512B"},
		{network, "allow_out:\n- 10.0.0.0/8", api.CodeEgressNotPermitted, "network_policy.allow_out[0]"},
	} {
		u.saves("faulty.yaml", c.content)
		u.fails(c.code, "faulty.yaml, line 2: "+c.want, c.line+" faulty.yaml")
	}
	u.fails(api.CodeInvalid, "absent.yaml: no such file", template+" absent.yaml")
	u.fails(api.CodeNotFound, "faulty", "template get faulty")
	u.sees(`\A\{\s*"gates": \{[^}]*\}\s*\}\n\z`, "policy get --json")
}

func TestCLIDeliversSecretsAndNeverShowsThem(t *testing.T) {
	u := cliUser{testbed.New(t), t}
	shown := u.pipes("hunter2-first\r\n", "secret set TOKEN")
	u.saves("key.pem", "hunter2\r\nsecond line\r\n")
	shown += u.sees("^Saved secret PEM, version 1", "secret set PEM --from-file key.pem")
	app := printed[api.Sandbox](u, "new --name app --memory 64MiB --secret TOKEN --secret PEM")
	u.sees(`\Ahunter2-first\|hunter2\nsecond line\n\z`, "exec app -- sh -c", `printf '%s|' "$TOKEN"; cat /run/secrets/PEM`)
	u.fails(api.CodeHoldsSecrets, "", "fork app")

	u.sees("", "park app")
	shown += u.promptedSecret("hunter2-typed", "TOKEN")
	if !strings.Contains(shown, app.ID+" is stale") {
		t.Errorf("the stale sandbox is not listed:\n%s", shown)
	}
	u.fails(api.CodeSecretsStale, "redeliver", "wake app")
	u.sees("booted cold", "wake app --redeliver-secrets")
	u.sees(`\Ahunter2-typed\n\z`, "exec app -- sh -c", "echo $TOKEN")
	if shown += u.pipes("hunter2-last", "secret set TOKEN --redeliver"); !strings.Contains(shown, app.ID+" has the new value") {
		t.Errorf("the redelivery is not reported:\n%s", shown)
	}
	u.sees(`\Ahunter2-last\n\z`, "exec app -- sh -c", "echo $TOKEN")

	shown += u.sees(`^PEM +1 .*^TOKEN +3 `, "secret list")
	for _, line := range []string{"secret list --json", "get app --json", "events --json"} {
		shown += u.sees("", line)
	}
	if all := shown + u.Log(); strings.Contains(all, "hunter2") {
		t.Errorf("a value was shown:\n%s", all)
	}
	u.sees("", "rm app")
	u.sees("^Removed PEM\nRemoved TOKEN", "secret remove PEM TOKEN")
}

// promptedSecret sets a secret at a terminal, and returns all that the terminal showed.
func (u cliUser) promptedSecret(value, name string) string {
	u.t.Helper()
	cmd := u.Command(u.t.Context(), "secret", "set", name)
	terminal, err := pty.Start(cmd)
	u.Check(err)
	defer terminal.Close()
	screen := bufio.NewReader(terminal)
	prompt, err := screen.ReadString(':')
	u.Check(err)
	_, err = io.WriteString(terminal, value+"\r")
	u.Check(err)
	rest, _ := io.ReadAll(screen) // A terminal ends with an error.
	u.Check(cmd.Wait())
	return prompt + string(rest)
}
