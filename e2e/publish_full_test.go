//go:build full

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// postgres is Debian's own cluster, with its own settings and a password.
const postgres = `bin=$(echo /usr/lib/postgresql/*/bin) config=$(echo /etc/postgresql/*/main)
echo "ALTER USER postgres PASSWORD 'sesame'" | setpriv --reuid postgres --regid postgres --init-groups $bin/postgres --single -D $config
exec setpriv --reuid postgres --regid postgres --init-groups $bin/postgres -D $config -c jit=off -c shared_buffers=32MB`

func TestPlainClientsWakeDebiansDatabases(t *testing.T) {
	needs.Programs(t, "psql", "redis-cli", "rsync", "ssh")
	server := testbed.New(t)
	pullDebian(t, server)
	client := func(t *testing.T, program string, args ...string) testbed.Result {
		t.Helper()
		return testbed.Capture(exec.CommandContext(t.Context(), program, args...))
	}

	t.Run("psql", func(t *testing.T) {
		r, address := tunnelRig{cliUser{server.For(t), t}}, testbed.FreeAddress()
		request := debianSandbox(api.ShellCommand(postgres)...)
		request.Ports = []api.Port{{Port: 5432, Publish: address}}
		sb := r.Create(request).ID
		psql := func(address, query string) testbed.Result {
			return client(t, "psql", "-XqAt", "postgres://postgres:sesame@"+address+"/postgres", "-c", query)
		}
		want := func(address, query, output string) {
			t.Helper()
			got := psql(address, query)
			wantText(t, got.Stdout+got.Stderr, output)
		}
		// It listens a moment before it takes logins.
		r.Eventually("PostgreSQL has started", func() bool { return psql(address, "select").Code == 0 })
		want(address, "create table t as select generate_series(1, 10000) n", "")
		started := psql(address, "select pg_postmaster_start_time()").Stdout

		r.Run("set", sb, "--idle-ttl", "1s")
		r.AwaitStatus(sb, api.StatusParked)
		want(address, "select sum(n), pg_sleep(3) from t", "50005000|\n")
		r.AwaitStatus(sb, api.StatusParked)
		r.Check(r.Restart(t.Context()))
		want(address, "select pg_postmaster_start_time()", started)

		_, local := r.forward(sb, 5432)
		r.AwaitStatus(sb, api.StatusParked)
		want(local[0], "select count(*) from t", "10000\n")
	})

	t.Run("redis-cli", func(t *testing.T) {
		r, address := tunnelRig{cliUser{server.For(t), t}}, testbed.FreeAddress()
		request := debianSandbox("redis-server", "--bind", "127.0.0.1", "--save", "")
		request.Ports = []api.Port{{Port: 6379, Publish: address}}
		sb := r.Create(request).ID
		incr := func() string { return client(t, "redis-cli", "-p", portOf(address), "incr", "n").Stdout }
		wantText(t, incr(), "1\n")
		r.Park(sb)
		wantText(t, incr(), "2\n")
		r.ParkCold(sb)
		wantText(t, incr(), "1\n")
	})

	t.Run("rsync and bash", func(t *testing.T) {
		r := tunnelRig{cliUser{server.For(t), t}}
		sb := r.Create(debianSandbox("sleep", "infinity")).ID
		u, host := r.sshWith(r.Run("ssh-config", sb)), sb+".rouse"
		r.Park(sb)
		rsync := u.command("rsync")
		rsync.Args = []string{"rsync", "-a", "-e", "ssh -F " + u.config, u.config, host + ":copy"}
		if got := testbed.Capture(rsync); got.Code != 0 {
			t.Fatalf("rsync gave %+v", got)
		}
		u.run("", "scp", "-O", host+":copy", "back")
		if got := u.run("shopt -q login_shell && cat copy\n", "ssh", "-T", host); !strings.Contains(got, "Host "+host) {
			t.Errorf("a login shell printed %q", got)
		}
	})
}
