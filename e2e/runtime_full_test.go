//go:build full

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
	"github.com/rouse-vm/rouse/internal/testbed/vite"
)

// Each answers a request with the next number, which only its memory holds.
const (
	pythonCounter = `
import http.server, itertools
numbers = itertools.count(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % next(numbers))
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()`
	nodeCounter = `let n = 0; require("http").createServer((_, answer) => answer.end(String(++n))).listen(8080)`
)

func TestGVisorWakesAndForksDebiansPythonAndNode(t *testing.T) {
	l := gvisorLife(t)
	pullDebian(t, l.T)
	image, err := vite.Image()
	l.Check(err)
	archive := filepath.Join(t.TempDir(), "node.tar")
	l.Check(tarball.WriteToFile(archive, name.MustParseReference("node:test"), image))
	l.Run("image", "import", "node", archive)

	for image, command := range map[string][]string{"debian": {"python3", "-c", pythonCounter}, "node": {"node", "-e", nodeCounter}} {
		l.step(command[0], func(l lifeRig) {
			request := debianSandbox(command...)
			request.Image, request.Ports, request.WaitPort = image, []api.Port{{Port: testbed.AppPort}}, testbed.AppPort
			id := l.Create(request).ID
			l.answers(id, "/", "1", "")
			l.Park(id)
			l.answers(id, "/", "2", api.DepthWarm)
			l.Check(l.Restart(t.Context()))
			l.answers(id, "/", "3", api.DepthMemory)
			for _, child := range l.fork(id, 2) {
				l.answers(child.ID, "/", "4")
			}
			l.answers(id, "/", "4", "")
		})
	}
}

func TestGVisorWakesAndForksDebiansPostgreSQL(t *testing.T) {
	needs.Programs(t, "psql")
	l := gvisorLife(t)
	pullDebian(t, l.T)
	address, request := testbed.FreeAddress(), debianSandbox(api.ShellCommand(postgres)...)
	request.Ports = []api.Port{{Port: 5432, Publish: address}}
	id := l.Create(request).ID
	ask := func(address, query string) string {
		got := testbed.Capture(exec.CommandContext(t.Context(), "psql", "-XqAt", "postgres://postgres:sesame@"+address+"/postgres", "-c", query))
		return strings.TrimSpace(got.Stdout + got.Stderr)
	}
	const state = "select sum(n), pg_postmaster_start_time() from t"
	l.Eventually("PostgreSQL has started", func() bool { return ask(address, "select 1") == "1" })
	l.want("making a table", ask(address, "create table t as select generate_series(1, 10000) n"), "")
	before := ask(address, state)

	l.Park(id)
	l.want("after a warm wake", ask(address, state)+string(l.Sandbox(id).LastWake), before+"warm")
	l.Check(l.Restart(t.Context()))
	l.want("after a wake from memory", ask(address, state)+string(l.Sandbox(id).LastWake), before+"memory")

	_, child := tunnelRig(l).forward(l.fork(id, 1)[0].ID, 5432)
	l.want("in a fork", ask(child[0], state), before)
	l.want("the fork's own rows", ask(child[0], "delete from t where n > 3; select sum(n) from t"), "6")

	l.want("a commit", ask(address, "insert into t values (1)"), "")
	l.killVMM(id)
	l.AwaitStatus(id, api.StatusFailed)
	l.Eventually("it has recovered the commit", func() bool { return ask(address, "select sum(n) from t") == "50005001" })
}
