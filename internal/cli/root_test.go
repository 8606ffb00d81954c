package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/locate"
)

type outcome struct {
	stdout, stderr string
	status         int
}

// runAgainst runs a command line whose server is handler.
func runAgainst(t *testing.T, handler http.HandlerFunc, args ...string) outcome {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	t.Setenv("ROUSE_API", server.URL)
	t.Setenv("ROUSE_TOKEN", "token")
	var stdout, stderr strings.Builder
	status := Run(t.Context(), args, strings.NewReader(""), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), status}
}

func TestAMistakenCommandLineNeverReachesTheServer(t *testing.T) {
	for line, want := range map[string]string{
		"lsit":                                  `did you mean "list"?`,
		"run web":                               `did you mean "new"?`,
		"set web --memory 1g":                   "restore a snapshot with --cpus and --memory",
		"snapshot import":                       "snapshot import FILE",
		"snapshot crate a b":                    `did you mean "create"?`,
		"new web":                               "a name goes after --name",
		"new --name=":                           "it is empty",
		"new --cpus 0":                          "at least 1",
		"new --memory 0":                        "at least 64MiB",
		"new --memory lots":                     "like 512MiB",
		"new --ttl 60":                          "like 90s",
		"new --port 8080:80":                    "PORT[:public]",
		"new --wait-port 70000":                 "1 to 65535",
		"new --env A":                           "KEY=VALUE",
		"new --label a=1 --label a=2":           "already has another value",
		"new --network host":                    "policy or none",
		"new --snapshot-keep 3":                 "needs an interval",
		"new --hook-timeout 5s":                 "no hook",
		"new --on-boot x --hook-timeout none":   "every hook has a time limit",
		"new --secret KEY=hunter2":              "only a name",
		"set web --secret KEY=hunter2":          "only a name",
		"secret set KEY hunter2":                "only the secret's name",
		"secret set KEY=hunter2":                "only the secret's name",
		"secret set KEY --value=hunter2":        "unknown flag",
		"set web":                               "nothing to change",
		"set web --secret A --no-secrets":       "none of the others",
		"rm":                                    "give --failed",
		"rm web --failed":                       "not both",
		"upgrade web":                           "image rollback",
		"upgrade web --rollback --keep /data":   "none of the others",
		"ports close web 80:public":             "not a port",
		"get":                                   "Usage: rouse get SB",
		"list --status failed --status running": "more than once",
	} {
		got := runAgainst(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s: sent %s", line, r.URL) }, strings.Fields(line)...)
		if got.status != exitUsage || got.stdout != "" || !strings.HasPrefix(got.stderr, "rouse: invalidArgument: ") ||
			!strings.Contains(got.stderr, want) || strings.Contains(got.stderr, "hunter2") {
			t.Errorf("%s: got %+v, want %q", line, got, want)
		}
	}
}

func TestTextFromTheServerCannotDriveTheTerminal(t *testing.T) {
	const text = `"a\u001b[2J\u009b\u007f\u202e\r\nb"`
	for line, reply := range map[string]string{
		"get web":        `{"reason":` + text + `,"env":{"A":` + text + `},"command":[` + text + `]}`,
		"list":           `{"items":[{"name":` + text + `}]}`,
		"op get op1":     `{"error":{"detail":` + text + `}}`,
		"template get t": `{"labels":{"a":` + text + `}}`,
		"op wait op1":    `{"status":"FAILED","error":{"detail":` + text + `}}`,
	} {
		for _, flag := range []string{"", " --json"} {
			got := runAgainst(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, reply) }, strings.Fields(line+flag)...)
			all := got.stdout + got.stderr
			if !strings.Contains(all, "[2J") || strings.ContainsAny(all, "\x1b\u009b\x7f\u202e\r") || strings.Contains(all, "\nb") {
				t.Errorf("%s: got %q", line+flag, all)
			}
		}
	}
}

func TestAForkListsTheChildrenThatCameUpAndFails(t *testing.T) {
	got := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		reply := `{"id":"sb1","name":"good"}`
		if r.Method == http.MethodPost {
			reply = `{"status":"SUCCEEDED","children":[{"status":"FAILED","error":{"code":"workspaceFull"}},{"sandbox_id":"sb1","status":"SUCCEEDED"}]}`
		}
		_, _ = io.WriteString(w, reply)
	}, "fork", "web", "--count", "2")
	if got.status != exitFailure || !strings.Contains(got.stdout, "good") || !strings.Contains(got.stderr, "child 1: workspaceFull") {
		t.Errorf("got %+v", got)
	}
}

func TestALocalTokenGoesOnlyToItsOwnServer(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	const local, other = "http://local.test", "http://other.test"
	if _, _, err := findServer("", ""); err == nil || !strings.Contains(err.Error(), "no roused is running") {
		t.Errorf("with no server: %v", err)
	}
	tokenFile := filepath.Join(t.TempDir(), "admin.token")
	if err := os.WriteFile(tokenFile, []byte("admin\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	undo, err := locate.Publish(locate.Server{API: local, TokenFile: tokenFile})
	if err != nil {
		t.Fatal(err)
	}
	defer undo()
	for given, want := range map[[2]string][2]string{
		{"", ""}: {local, "admin"}, {local + "/", ""}: {local, "admin"}, {"", "mine"}: {local, "mine"}, {other, "mine"}: {other, "mine"},
	} {
		if address, token, err := findServer(given[0], given[1]); err != nil || [2]string{address, token} != want {
			t.Errorf("%q: got %s, %s, %v", given, address, token, err)
		}
	}
	if _, token, err := findServer(other, ""); token != "" || api.CodeOf(err) != api.CodeUnauthorized {
		t.Errorf("another server got %q, %v", token, err)
	}
}

func TestTheManualNamesEveryVerb(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if verb := strings.TrimPrefix(cmd.CommandPath(), "rouse "); !strings.Contains(string(manual), "`"+verb) {
			t.Errorf("the manual lacks %q", verb)
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(new(app).rootCommand())
}
