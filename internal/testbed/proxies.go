package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/rouse-vm/rouse/internal/assets"
)

// Caddy returns the path of the standard Caddy with the rouse module: the one in
// $ROUSE_BIN, or one that is built, once.
func Caddy() (string, error) { return caddy() }

var caddy = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("ROUSE_BIN"); dir != "" {
		return filepath.Abs(filepath.Join(dir, "caddy"))
	}
	dir, err := scratch()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "caddy"), build(dir, []string{"GOFLAGS=-tags=stockcaddy"}, "cmd/caddy")
})

// Proxy is a Caddy or an nginx in a process of its own.
type Proxy struct {
	// Config is the path of its configuration.
	Config string
	// runner has only its process and its folder.
	runner Server
}

// StartCaddy runs Caddy on a Caddyfile's text, with an admin API only in its own
// folder, and waits until it listens at address.
func StartCaddy(ctx context.Context, address, caddyfile string, env ...string) (*Proxy, error) {
	program, err := Caddy()
	if err != nil {
		return nil, err
	}
	return startProxy(ctx, address, "Caddyfile", caddyfile, func(p *Proxy) *exec.Cmd {
		// Caddy installs its root certificate by running the system's tools, and is to find none.
		own := []string{"CADDY_ADMIN=unix/" + filepath.Join(p.runner.Root, "admin.sock"), "PATH=", "JAVA_HOME="}
		p.runner.Bin, p.runner.Env = filepath.Dir(program), slices.Concat(own, env)
		return p.runner.Program(context.WithoutCancel(ctx), "caddy", "run", "--config", p.Config)
	})
}

// Reload has a Caddy load its file again, changed or not.
func (p *Proxy) Reload(ctx context.Context) error {
	if result := Capture(p.runner.Program(ctx, "caddy", "reload", "--force", "--config", p.Config)); result.Code != 0 {
		return fmt.Errorf("caddy reload: %s", result.Stderr)
	}
	return nil
}

// StartNginx runs nginx on the content of an http block, and waits until it listens at address.
func StartNginx(ctx context.Context, address, http string) (*Proxy, error) {
	program, err := assets.Program("nginx")
	if err != nil {
		return nil, err
	}
	config := "daemon off; pid nginx.pid; worker_processes auto; events { worker_connections 4096; }\n"
	if os.Getuid() == 0 {
		config += "user root;\n" // or its workers could not reach the test's files
	}
	config += `http {
		access_log off; client_body_temp_path body; proxy_temp_path proxy;
		fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
		` + http + "\n}"
	return startProxy(ctx, address, "nginx.conf", config, func(p *Proxy) *exec.Cmd {
		p.runner.Bin = filepath.Dir(program)
		return p.runner.Program(context.WithoutCancel(ctx), "nginx", "-p", p.runner.Root, "-e", "stderr", "-c", p.Config)
	})
}

func startProxy(ctx context.Context, address, name, config string, command func(*Proxy) *exec.Cmd) (p *Proxy, err error) {
	p = new(Proxy)
	if p.runner.Root, err = os.MkdirTemp("", "rouse-proxy-"); err != nil {
		return nil, err
	}
	p.Config = filepath.Join(p.runner.Root, name)
	if err = os.WriteFile(p.Config, []byte(config), 0o600); err == nil {
		err = p.runner.spawn(command(p))
	}
	if err == nil {
		err = Poll(ctx, func() (bool, error) {
			select {
			case <-p.runner.exited:
				return false, errors.New("it exited")
			default:
			}
			conn, err := net.Dial("tcp", address)
			return err == nil && conn.Close() == nil, nil
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the proxy did not start: %w\n%s", err, p.Log()), p.Close())
	}
	return p, nil
}

// PID is the ID of its first process.
func (p *Proxy) PID() int { return p.runner.PID() }

// Log returns all that it has written.
func (p *Proxy) Log() string { return p.runner.Log() }

// ourRace matches a report with a frame of ours. Caddy's own reverse_proxy has a race, on closing a request's body.
var ourRace = regexp.MustCompile(`WARNING: DATA RACE[^=]*` + regexp.QuoteMeta(module))

// Close ends it, and deletes its files. It is an error if our module has a data race,
// or if Caddy has tried to change the host's trust store.
func (p *Proxy) Close() (err error) {
	if process := p.runner.process; process != nil {
		// Killed, nginx would leave its workers. Caddy would wait for streams to end.
		signal := syscall.SIGTERM
		if filepath.Base(p.Config) == "Caddyfile" {
			signal = syscall.SIGKILL
		}
		_ = process.Signal(signal)
		<-p.runner.exited
	}
	if log := p.Log(); ourRace.MatchString(log) {
		err = fmt.Errorf("the proxy has a data race:\n%s", log)
	} else if strings.Contains(log, "installing root certificate") {
		err = errors.New("the Caddyfile must have skip_install_trust")
	}
	return errors.Join(err, os.RemoveAll(p.runner.Root))
}

// Keep takes what StartCaddy or StartNginx returned, and ends that with the test.
func (t *T) Keep(p *Proxy, err error) *Proxy {
	t.tb.Helper()
	t.Check(err)
	t.tb.Cleanup(func() {
		if log := p.Log(); t.tb.Failed() {
			t.tb.Logf("the log of the proxy:\n%s", log[max(0, len(log)-maxLogShown):])
		}
		if err := p.Close(); err != nil {
			t.tb.Error(err)
		}
	})
	return p
}
