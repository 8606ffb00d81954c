package embedded

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/ingress"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func plainSite(t *testing.T, port string) *Config {
	t.Helper()
	address, err := net.ResolveTCPAddr("tcp", "127.0.0.1:"+port)
	check(t, err)
	return Site{Listen: address}.Config()
}

func readCaddyfile(t *testing.T, text string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "Caddyfile")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return ReadCaddyfile(path)
}

// start runs Caddy, and fails the test if that writes to the user's folders.
func start(t *testing.T, config *Config, router http.HandlerFunc) (front *Front, dir string) {
	t.Helper()
	home, dir := t.TempDir(), t.TempDir()
	for _, name := range []string{"HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(name, home)
	}
	front, err := Start(config, Storage{Dir: dir}, &ingress.Gateway{Router: router}, slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() {
		check(t, front.Stop())
		front.Drain(t.Context())
		if left, _ := os.ReadDir(home); len(left) > 0 {
			t.Errorf("the home folder has %v", left)
		}
	})
	return front, dir
}

func showSnakeCase(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, "router:"+r.Header.Get("Snake_case"))
}

// get asks a port on loopback for a URL, and returns the status, Server and body.
func get(port, url string, roots *x509.CertPool) (string, error) {
	transport := &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+port)
		},
	}
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Snake_Case": {"kept"}, "Rouse-Token": {"hunter2"}, "Other": {"logged"}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d|%s|%s", response.StatusCode, response.Header.Get("Server"), body), err
}

func eventually(t *testing.T, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := attempt(); err != nil; err = attempt() {
		if time.Sleep(10 * time.Millisecond); time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestARequestInFlightOutlivesStop(t *testing.T) {
	port, arrived, stopped := freePort(t), make(chan struct{}), make(chan struct{})
	front, _ := start(t, plainSite(t, port), func(w http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-stopped
		showSnakeCase(w, r)
	})
	go func() {
		<-arrived
		_ = front.Stop()
		close(stopped)
		front.Drain(t.Context())
	}()
	if got, err := get(port, "http://any.test/", nil); err != nil || got != "200||router:kept" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSitesStandBesideTheRouterAndLogNoToken(t *testing.T) {
	port, log := freePort(t), filepath.Join(t.TempDir(), "access.log")
	config, err := readCaddyfile(t, fmt.Sprintf(`{
	default_bind 127.0.0.1
	http_port %s
}
http://*.all.test {
	log {
		output file %s
		format filter {
			request>headers>User-Agent delete
		}
	}
	rouse {
		all_headers
	}
}
http://*.strict.test {
	handle /mine {
		respond mine
	}
	handle {
		rouse
	}
}
http://site.test {
	respond "site:{header.Snake_case}"
}`, port, log))
	check(t, err)
	start(t, config, showSnakeCase)
	for url, want := range map[string]string{
		"http://a.all.test/": "200||router:kept", "http://a.strict.test/": "200||router:", "http://a.strict.test/mine": "200|Caddy|mine",
		"http://site.test/": "200|Caddy|site:", "http://unknown.test/": "404|Caddy|",
	} {
		if got, err := get(port, url, nil); err != nil || got != want {
			t.Errorf("%s gave %q, %v; want %q", url, got, err, want)
		}
	}
	eventually(t, func() error {
		text, _ := os.ReadFile(log)
		if !strings.Contains(string(text), "logged") || strings.Contains(string(text), "hunter2") {
			return fmt.Errorf("the log has %q", text)
		}
		return nil
	})
}

func TestAnUpgradeCanHalfCloseOnASiteThatLogs(t *testing.T) {
	port := freePort(t)
	config, err := readCaddyfile(t, ":"+port+" {\n bind 127.0.0.1\n log {\n  output file "+filepath.Join(t.TempDir(), "log")+"\n }\n rouse\n}")
	check(t, err)
	canHalfClose := make(chan bool, 1)
	start(t, config, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		half, ok := conn.(interface{ CloseWrite() error })
		canHalfClose <- err == nil && ok && half.CloseWrite() == nil && conn.Close() == nil
	})
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	check(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\n")
	if check(t, err); !<-canHalfClose {
		t.Error("the connection has no CloseWrite")
	}
}

func TestInternalTLSKeepsToTheDataFolder(t *testing.T) {
	port := freePort(t)
	config, err := readCaddyfile(t, "{\n default_bind 127.0.0.1\n auto_https disable_redirects\n}\n*.box.test:"+port+" {\n tls internal\n rouse\n}")
	check(t, err)
	// Checked before anything runs, since the default would change this host.
	check(t, config.confineTLS())
	if pki := string(config.caddy.AppsRaw["pki"]); !strings.Contains(pki, `"local":{"install_trust":false`) {
		t.Fatalf("the root would be installed: %s", pki)
	}
	_, dir := start(t, config, showSnakeCase)
	root, err := os.ReadFile(filepath.Join(dir, RootFile))
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	eventually(t, func() error { _, err := get(port, "https://80-a.box.test/", roots); return err })
}
