package e2e

import (
	"bufio"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// cliUser types command lines. A line is split at spaces; arguments after it are kept whole.
type cliUser struct {
	*testbed.T
	t *testing.T
}

func (u cliUser) typed(input, line string, more ...string) testbed.Result {
	cmd := u.Command(u.t.Context(), append(strings.Fields(line), more...)...)
	cmd.Stdin = strings.NewReader(input)
	return testbed.Capture(cmd)
}

// sees runs a line that must succeed, and whose output must match a pattern.
func (u cliUser) sees(pattern, line string, more ...string) string {
	u.t.Helper()
	output := u.Run(append(strings.Fields(line), more...)...)
	if !regexp.MustCompile("(?ms)" + pattern).MatchString(output) {
		u.t.Errorf("rouse %s printed, without %q:\n%s", line, pattern, output)
	}
	return output
}

// fails runs a line that must print only an error with this code and text, and exit with 1.
func (u cliUser) fails(code api.Code, text, line string, more ...string) {
	u.t.Helper()
	got := u.typed("", line, more...)
	if got.Code != 1 || got.Stdout != "" || !strings.HasPrefix(got.Stderr, "rouse: "+string(code)+": ") || !strings.Contains(got.Stderr, text) {
		u.t.Errorf("rouse %s: got %+v, want %s and %q", line, got, code, text)
	}
}

// printed runs a line with --json, which must print exactly one T.
func printed[T any](u cliUser, line string, more ...string) T {
	u.t.Helper()
	return fromJSON[T](u.t, u.sees("", "--json "+line, more...))
}

func TestCLITakesASandboxThroughItsLife(t *testing.T) {
	u := cliUser{testbed.New(t), t}
	u.sees(`^Created web \(sb\w+\)\n  http://8080-web\.localhost:\d+/? \(public\)\nweb will be removed`,
		"new --name web --memory 128m --port 8080:public --wait-port 8080 --idle-ttl 1h --ttl 1d --label team=a --env A=b,c -- httpd -f -p 8080 -h /etc")
	web := printed[api.Sandbox](u, "get web")
	u.sees(`^Status: +RUNNING.*^Command: +httpd -f -p 8080 -h /etc.*^Idle TTL: +1h, parks at.*^TTL: +1d, removed at.*^Env: +A=b,c`, "get "+web.ID)
	u.sees(`^ID +NAME +STATUS.*^`+web.ID+` +web +RUNNING +base +1 +128MiB +8080:public`, "list")
	u.sees(`^Memory: +\d`, "stats web")
	u.sees("^web is already running", "wake web")

	u.sees("^Parked web with its memory in", "park web")
	u.sees("^web is already parked, with its memory", "park web")
	u.sees(`\A`+web.ID+`\n\z`, "list --status Parked --label team=a -q")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSpace(u.sees("", "url web 8080"))+"/passwd", nil)
	u.Check(err)
	if reply := u.Send(request); !strings.HasPrefix(reply.Body, "root:") {
		t.Errorf("its URL gave %+v", reply)
	}
	if parked := printed[api.Sandbox](u, "park web --no-memory"); parked.Status != api.StatusParked || parked.HasMemory {
		t.Errorf("got %+v", parked)
	}
	u.sees("^Woke web in .*: booted cold", "wake web")

	u.sees("^Renamed web to shop", "rename web shop")
	u.sees("^shop will be removed", "set shop --ttl 2d")
	shop := printed[api.Sandbox](u, "set shop --label env=dev --remove-label team --on-wake true --snapshot-every 1h")
	if shop.TTL.String() != "2d" || shop.IdleTTL != web.IdleTTL || len(shop.Labels) != 1 || shop.Hooks.OnWake == nil || shop.SnapshotSchedule.Keep != 5 {
		t.Errorf("got %+v", shop)
	}
	if shop = printed[api.Sandbox](u, "set shop --ttl none --on-wake none"); !shop.ExpiresAt.IsZero() || shop.Name != "shop" || shop.Hooks.OnWake != nil {
		t.Errorf("got %+v", shop)
	}
	u.sees(`^9090 +private +no +h2c +http://9090-shop\.`, "ports open shop 9090:h2c:no-wake")
	u.sees(`\APORT[^\n]*\n9090[^\n]*\n\z`, "ports close shop 8080")
	if ports := printed[[]api.Port](u, "ports list shop"); len(ports) != 1 || ports[0].String() != "9090:no-wake:h2c" {
		t.Errorf("got %+v", ports)
	}
	u.fails(api.CodeNotFound, "rouse ports open shop 8080", "url shop 8080")
	u.sees("CREATING -> RUNNING.*RUNNING -> PARKING.*WAKING -> RUNNING", "events shop")

	u.sees("^Removed shop and 0 snapshots", "rm shop")
	u.sees(`\A\[\]\n\z`, "list --json")
	u.sees(web.ID+` +shop +TERMINATED`, "list --status terminated")
	u.fails(api.CodeRemoved, "", "wake "+web.ID)
}

func TestCLICopiesAndUpgradesSandboxes(t *testing.T) {
	u := cliUser{testbed.New(t), t}
	parent := printed[api.Sandbox](u, "new --name db --memory 128MiB")
	children := printed[[]api.Sandbox](u, "fork db --count 2 --name one")
	if len(children) != 2 || children[0].Name != "one" || children[1].Name != "" || children[1].ParentID != parent.ID {
		t.Fatalf("got %+v", children)
	}
	u.sees(`PARENT$.* one +RUNNING[^\n]* db$`, "list --lineage one")
	u.fails(api.CodeAlreadyExists, "one", "rename db one")

	snapshot := printed[api.Snapshot](u, "snapshot create db first --with-memory")
	u.sees(`^Created snapshot second \(sn\w+\): disk,`, "snapshot create db second")
	u.fails(api.CodeAlreadyExists, "first", "snapshot create db first")
	u.sees(snapshot.ID+` +first +disk\+memory`, "snapshot list db")
	if restored := printed[api.Sandbox](u, "snapshot restore "+snapshot.ID+" --name again --with-memory"); restored.Name != "again" || restored.ParentID != parent.ID {
		t.Errorf("got %+v", restored)
	}
	u.fails(api.CodeInvalid, "memory", "snapshot restore "+snapshot.ID+" --with-memory --memory 256MiB")
	u.sees("^Removed "+snapshot.ID, "snapshot remove "+snapshot.ID)

	u.NeedApp()
	u.sees("^Upgraded one to "+testbed.AppImage+`; snapshot sn\w+ holds`, "upgrade one --keep /root --image "+testbed.AppImage)
	u.sees("^Rolled one back to base", "upgrade one --rollback")

	got := u.typed("", "rm db missing again")
	if got.Code != 1 || got.Stdout != "Removed db and 1 snapshot\nRemoved again and 0 snapshots\n" || !strings.Contains(got.Stderr, "notFound") {
		t.Errorf("got %+v", got)
	}
}

func TestCLIFollowsWorkThatItDidNotWaitFor(t *testing.T) {
	u := cliUser{testbed.Shared(t), t}
	// The create stays open until the test makes the port listen.
	got := u.typed("", "new --memory 64MiB --ttl 1h --no-wait --wait-port 80 -- sh -c", "sleep 3600")
	id := strings.TrimSpace(got.Stdout)
	op := printed[api.Operation](u, "op get "+id)
	u.RemoveLater(op.SandboxID)
	if op.Status != api.OperationRunning || op.Kind != api.OperationCreate || !strings.Contains(got.Stderr, "will be removed") {
		t.Fatalf("got %+v after %+v", op, got)
	}
	if got := u.typed("", "op wait --timeout 50ms "+id); got.Code != 1 || !strings.HasPrefix(got.Stderr, "rouse: timeout: ") {
		t.Errorf("got %+v", got)
	}
	u.Eventually("the sandbox runs", func() bool { return u.Sandbox(op.SandboxID).Status == api.StatusRunning })
	u.sees("", "exec "+op.SandboxID+" -- httpd -p 80")
	u.sees("^Status: +SUCCEEDED", "op wait "+id)

	follow := u.Command(t.Context(), "events", op.SandboxID, "--follow", "--json")
	output, err := follow.StdoutPipe()
	u.Check(err)
	u.Check(follow.Start())
	lines := bufio.NewScanner(output)
	readUntil := func(status api.Status) {
		for lines.Scan() {
			if fromJSON[api.Event](t, lines.Text()).Status == status {
				return
			}
		}
		t.Fatalf("the events ended before %s", status)
	}
	readUntil(api.StatusRunning)
	printed[api.Operation](u, "park --no-wait "+op.SandboxID)
	readUntil(api.StatusParked)
	u.Check(follow.Process.Signal(os.Interrupt))
	if _ = follow.Wait(); follow.ProcessState.ExitCode() != 130 {
		t.Errorf("after Ctrl-C: %v", follow.ProcessState)
	}
}

func TestCLIRemovesOnlyTheFailedSandboxes(t *testing.T) {
	u := lifeRig{cliUser{testbed.New(t), t}}
	u.sees(`\A\[\]\n\z`, "rm --failed --json")
	doomed := printed[api.Sandbox](u.cliUser, "new --name doomed --memory 64MiB")
	u.killVMM(doomed.ID)
	u.AwaitStatus(doomed.ID, api.StatusFailed)
	kept := printed[api.Sandbox](u.cliUser, "new --memory 64MiB")
	u.sees(`^Status: +FAILED\nReason: +\w`, "get doomed")
	u.sees(`\ARemoved doomed and 0 snapshots\n\z`, "rm --failed")
	u.sees(`\A`+kept.ID+`\n\z`, "list --quiet")
}

func TestCLIReportsARefusalWithItsCode(t *testing.T) {
	u := cliUser{testbed.Shared(t), t}
	u.fails(api.CodeInvalid, "multiple of 16MiB", "new --memory 100MiB")
	u.fails(api.CodeInvalid, "from 1 to", "new --cpus 9999 --json")
	u.fails(api.CodeInvalid, "lower-case", "new --name", "My App")
	u.fails(api.CodeInvalid, "UTF-8", "new --env", "A=\xff")
	u.fails(api.CodeInvalid, "PARKED", "list --status asleep")
	u.fails(api.CodeInvalid, "empty", "rm", "")
	u.fails(api.CodeNotFound, `\x1b[2J`, "get", "\x1b[2J")
	for _, line := range []string{"get", "stats", "park", "wake", "fork", "rm", "events", "op get", "op wait", "ports list", "snapshot list",
		"snapshot restore", "snapshot remove", "template get", "template remove", "secret remove", "new --template", "list --parent"} {
		u.fails(api.CodeNotFound, "missing", line+" missing")
	}
}

func TestCLIFindsTheUsersServerAndChecksIt(t *testing.T) {
	server := testbed.New(t)
	run := func(line string, env ...string) testbed.Result {
		cmd := server.Program(t.Context(), "rouse", strings.Fields(line)...)
		cmd.Env = append(cmd.Env, env...)
		return testbed.Capture(cmd)
	}
	expect := func(got testbed.Result, status int, texts ...string) {
		t.Helper()
		if got.Code != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got.Stdout+got.Stderr, text) }) {
			t.Errorf("got %+v, want status %d and %q", got, status, texts)
		}
	}
	expect(run("doctor"), 0, server.API, testbed.Runtime(), "redis", "capacity")
	expect(run("doctor", "ROUSE_TOKEN=wrong"), 1, "refuses the token", "fix: ")
	expect(run("list", "ROUSE_TOKEN=wrong"), 1, "rouse: unauthorized: ")
	expect(run("list", "ROUSE_TOKEN=x", "ROUSE_API="+strings.TrimPrefix(server.API, "http://")), 1, "ROUSE_API", "http://")
	expect(run("__complete new --image b"), 0, "base\n")
	expect(run("completion bash"), 0, "__complete")

	server.Kill()
	expect(run("list"), 1, "rouse: unavailable: no roused is running")
	expect(run("list", "ROUSE_TOKEN=x", "ROUSE_API="+server.API), 1, "rouse: unavailable: no answer from "+server.API)
	expect(run("doctor"), 0, "no roused is running", "fix: start roused")
}
