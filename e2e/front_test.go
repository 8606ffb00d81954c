package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/datadir"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/acmetest"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

func projectFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// exampleCaddy runs Caddyfile.example in a standard Caddy, in front of a server.
func exampleCaddy(t *testing.T, s *testbed.T) (entrance, *testbed.Proxy) {
	t.Helper()
	e := entrance{T: s, t: t, address: testbed.FreeAddress(), domain: "localhost"}
	env := []string{
		fmt.Sprint("PORT=", tcpPort(e.address)), "ROUSE_NODE=http://" + s.Listen,
		"ROUSE_RELAY_TOKEN_FILE=" + filepath.Join(s.Data, datadir.RelayTokenFile),
	}
	return e, s.Keep(testbed.StartCaddy(t.Context(), e.address, projectFile(t, "Caddyfile.example"), env...))
}

func (e entrance) otherSite() string {
	e.t.Helper()
	return e.reply(fmt.Sprint("http://localhost:", tcpPort(e.address))).Body
}

func TestTheModuleInAStandardCaddyCarriesEveryProtocol(t *testing.T) {
	t.Parallel()
	e, _ := exampleCaddy(t, testbed.Shared(t))
	box := e.Create(e.Streams())
	e.checkProtocols(box.ID, 1, 2)
	e.checkDuplex(box.ID, 1, 3<<20)
	e.checkDuplex(box.ID, 2, 3<<20)
	if got := e.otherSite(); !strings.Contains(got, "served by Caddy") {
		t.Errorf("the other site gave %q", got)
	}

	if page := e.open(e.client(1), e.url(box.ID, testbed.AppPort, "/echo"), strings.NewReader(strings.Repeat("a", 4096)), "Api_key", "kept"); !page.Uncompressed ||
		e.echo(page).Header.Get("Api_key") != "kept" {
		t.Errorf("encode is off, or a header was dropped: %v", page.Header)
	}
	e.checkEvents(box.ID, e.client(1), 5*time.Second)
}

func TestCredentialsPassTheModuleAndStayOutOfItsLog(t *testing.T) {
	t.Parallel()
	e, caddy := exampleCaddy(t, testbed.Shared(t))
	request := testbed.App()
	request.Ports = []api.Port{{Port: testbed.AppPort}}
	box := e.Create(request)
	relayToken, err := os.ReadFile(filepath.Join(e.Data, datadir.RelayTokenFile))
	e.Check(err)
	url := e.url(box.ID, testbed.AppPort, "/")

	wantRouterProblem(t, e.reply(url), http.StatusUnauthorized, api.CodeUnauthorized, "")
	wantRouterProblem(t, e.reply(url, "Rouse-Token", strings.TrimSpace(string(relayToken))), http.StatusUnauthorized, api.CodeUnauthorized, "")
	if got := e.reply(url, "Rouse-Token", e.Token); got.Body != "app" {
		t.Errorf("the token gave %+v", got)
	}
	link, err := e.Client.Link(t.Context(), box.ID, testbed.AppPort, api.LinkRequest{})
	e.Check(err)
	_, ticket, _ := strings.Cut(link.URL, api.TicketParameter+"=")
	withTicket := url + "?" + api.TicketParameter + "=" + ticket
	cookie, _, _ := strings.Cut(e.reply(withTicket).Header.Get("Set-Cookie"), ";")
	if got := e.reply(url+"echo-last", "Cookie", cookie, "Referer", withTicket); got.Status != http.StatusOK || cookie == "" || strings.Contains(got.Body, cookie) {
		t.Errorf("the cookie %q gave %+v", cookie, got)
	}

	e.Eventually("the last request is logged", func() bool { return strings.Contains(caddy.Log(), "/echo-last") })
	for _, secret := range []string{e.Token, strings.TrimSpace(string(relayToken)), ticket, cookie} {
		if strings.Contains(caddy.Log(), secret) {
			t.Errorf("the log has %q", secret)
		}
	}
}

func TestARevocationEndsStreamsThroughTheModule(t *testing.T) {
	t.Parallel()
	e, _ := exampleCaddy(t, testbed.Shared(t))
	box := e.Create(e.Streams())
	_, err := e.Client.Update(t.Context(), box.ID, api.UpdateRequest{OpenPorts: []api.Port{{Port: testbed.StreamsPort}}})
	e.Check(err)
	token, err := e.Client.CreateToken(t.Context(), api.TokenRequest{Sandbox: box.ID, Capabilities: []api.Capability{api.CapabilityPorts}})
	e.Check(err)
	events := e.open(e.client(2), e.url(box.ID, testbed.StreamsPort, "/events"), nil, "Rouse-Token", token.Secret)
	//nolint:bodyclose // Dial owns the body.
	socket, _, err := websocket.Dial(e.bounded(), e.url(box.ID, testbed.StreamsPort, "/socket"),
		&websocket.DialOptions{HTTPClient: e.client(1), HTTPHeader: http.Header{"Rouse-Token": {token.Secret}}})
	e.Check(err)
	t.Cleanup(func() { _ = socket.CloseNow() })

	e.Check(e.Client.RevokeToken(t.Context(), token.ID))
	_, eventsErr := io.ReadAll(events.Body)
	_, _, socketErr := socket.Read(e.bounded())
	for _, err := range []error{eventsErr, socketErr} {
		if err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a stream ended with %v", err)
		}
	}
}

// checkReloads holds a stream of each kind to one sandbox while another comes and goes.
func (e entrance) checkReloads(reload func()) {
	e.t.Helper()
	box := e.Create(e.Streams())
	var finishes []func()
	for _, open := range openStreams {
		finishes = append(finishes, open(e, box.ID))
	}
	socket := e.socket(box.ID)
	step := func() {
		e.t.Helper()
		reload()
		pingPong(e.t, socket, socket)
	}

	other := e.Create(testbed.App("-name", "other"))
	step()
	e.open(e.client(1), e.url(other.ID, testbed.AppPort, "/"), nil)
	_, err := e.Client.Update(e.t.Context(), other.ID, api.UpdateRequest{ClosePorts: []uint16{testbed.AppPort}})
	e.Check(err)
	step()
	e.Done(e.Client.Remove(e.t.Context(), other.ID, ""))
	step()
	for _, finish := range finishes {
		finish()
	}
}

func TestReloadsOfAStandardCaddyDropNoStream(t *testing.T) {
	t.Parallel()
	e, caddy := exampleCaddy(t, testbed.Shared(t))
	e.checkReloads(func() { e.Check(caddy.Reload(t.Context())) })
	if loads := strings.Count(caddy.Log(), `"load complete"`); loads != 3 {
		t.Errorf("Caddy reloaded %d times", loads)
	}
}

// signalReload has roused read its files again, and waits until it has logged this.
func signalReload(s *testbed.T, logged string) {
	before := strings.Count(s.Log(), logged)
	s.Check(syscall.Kill(s.PID(), syscall.SIGUSR1))
	s.Eventually("roused logs "+logged, func() bool { return strings.Count(s.Log(), logged) > before })
}

func TestReloadsOfRousedsCaddyfileDropNoStream(t *testing.T) {
	t.Parallel()
	path, address, example := filepath.Join(t.TempDir(), "Caddyfile"), testbed.FreeAddress(), projectFile(t, "Caddyfile.example")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(example)
	s := testbed.NewWith(t, testbed.Options{Args: []string{"--caddyfile", path}, Env: []string{fmt.Sprint("PORT=", tcpPort(address))}, Listen: address})
	e := entrance{T: s, t: t, address: address, domain: "localhost"}

	write(strings.Replace(example, "This site", "The new site", 1))
	e.checkReloads(func() { signalReload(s, "reloaded") })
	write(example + "broken {")
	signalReload(s, "cannot reload")
	if got := e.otherSite(); !strings.Contains(got, "The new site") {
		t.Errorf("the other site gave %q", got)
	}
}

// recipe is the block of that language in the manual.
func recipe(t *testing.T, language string, replacements ...string) string {
	t.Helper()
	_, text, _ := strings.Cut(projectFile(t, "docs/proxies.md"), "```"+language+"\n")
	text, _, _ = strings.Cut(text, "```")
	return strings.NewReplacer(replacements...).Replace(text)
}

// checkTunnel sends a request through a tunnel at localhost, and closes its write side.
func (e entrance) checkTunnel(ref string) {
	e.t.Helper()
	client, err := api.NewClient(fmt.Sprint("https://localhost:", tcpPort(e.address)), e.Token)
	e.Check(err)
	defer client.Close()
	client.Trust(e.tls().RootCAs)
	e.Park(ref)
	tunnel, err := client.Dial(e.bounded(), ref, testbed.AppPort)
	e.Check(err)
	defer tunnel.Close()
	e.Check(tunnel.SetDeadline(time.Now().Add(testbed.Limit)))
	_, err = io.WriteString(tunnel, "GET /slow?for=100ms HTTP/1.1\r\nHost: a\r\n\r\n")
	e.Check(err)
	e.Check(tunnel.CloseWrite())
	if got, err := io.ReadAll(tunnel); err != nil || !strings.HasSuffix(string(got), "done") {
		e.t.Errorf("the tunnel gave %q, %v", got, err)
	}
}

// checkSecureCookie makes the app's port private for a while, and opens it with a link.
func (e entrance) checkSecureCookie(ref string) {
	e.t.Helper()
	setAppPort(e.t, e.T, ref, api.Port{})
	defer setAppPort(e.t, e.T, ref, api.Port{Public: true})
	link, err := e.Client.Link(e.t.Context(), ref, testbed.AppPort, api.LinkRequest{})
	e.Check(err)
	_, query, _ := strings.Cut(link.URL, "?")
	url := e.url(ref, testbed.AppPort, "/echo")
	got := e.reply(url+"?"+query, "Accept", "text/html")
	cookie, err := http.ParseSetCookie(got.Header.Get("Set-Cookie"))
	if err != nil || cookie.Name != "__Host-rouse_session" || !cookie.Secure || got.Header.Get("Location") != "/echo" {
		e.t.Fatalf("the link gave %+v", got)
	}
	pair, page := cookie.Name+"="+cookie.Value, e.host(ref, testbed.AppPort)
	if got := e.reply(url, "Cookie", pair, "Origin", "https://"+page); got.Status != http.StatusOK || strings.Contains(got.Body, cookie.Value) {
		e.t.Errorf("the cookie gave %+v", got)
	}
	wantRouterProblem(e.t, e.reply(url, "Cookie", pair, "Origin", "http://"+page), http.StatusForbidden, api.CodeForbidden, "")
	wantRouterProblem(e.t, e.reply(url, "Cookie", "rouse_session="+cookie.Value), http.StatusUnauthorized, api.CodeUnauthorized, "")
}

func TestTheRecipesForAProxyInFrontWork(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "--public-url", "https://box.test", "--trusted-proxies", "10.0.0.0/8,127.0.0.1", "--api-host", "api.other.test")
	cliUser{s, t}.fails(api.CodeInvalid, "--api-host", "new --port 80:domain=API.other.test")
	box, dir := s.Create(s.Streams()), t.TempDir()
	if want := "https://8080-" + box.ID + ".box.test"; box.Ports[0].URL != want {
		t.Errorf("the URL is %s, and not %s", box.Ports[0].URL, want)
	}
	cert, _ := acmetest.WriteCertificate(t, dir, 1000*time.Hour, "*.box.test", "localhost")
	behind := func(t *testing.T) entrance {
		t.Helper()
		return entrance{T: s.For(t), t: t, address: testbed.FreeAddress(), domain: "box.test", rootFile: cert}
	}

	t.Run("none", func(t *testing.T) {
		e := entrance{T: s.For(t), t: t, address: s.Listen, domain: "box.test"}
		e.checkRequest(box.ID, e.client(1), 1)
		e.checkSecureCookie(box.ID)
	})
	startCaddy := func(e entrance, roused string) *testbed.Proxy {
		sites := fmt.Sprintf("*.box.test:%d, localhost:%[1]d", tcpPort(e.address))
		return e.Keep(testbed.StartCaddy(e.t.Context(), e.address, recipe(e.t, "caddyfile",
			"\tlog {", "default_bind 127.0.0.1\nauto_https off\nskip_install_trust\npki {\nca local\n}\nlog {", "*.sandboxes.example.com", sites, "/etc/rouse", dir, "127.0.0.1:8080", roused)))
	}
	startNginx := func(e entrance, roused string) *testbed.Proxy {
		needs.Programs(e.t, "nginx")
		return e.Keep(testbed.StartNginx(e.t.Context(), e.address,
			recipe(e.t, "nginx", "sandboxes.example.com", "box.test", "443", e.address, "/etc/rouse", dir, "127.0.0.1:8080", roused)))
	}
	t.Run("their logs while roused is away", func(t *testing.T) {
		for _, start := range []func(entrance, string) *testbed.Proxy{startCaddy, startNginx} {
			e := behind(t)
			proxy, url := start(e, testbed.FreeAddress()), e.url(box.ID, testbed.AppPort, "/?rouse_ticket=hunter2")
			// Each logs a failure before it answers.
			if got := e.reply(url, "Rouse-Token", "hunter2", "Referer", url); got.Status != http.StatusBadGateway || strings.Contains(proxy.Log(), "hunter2") {
				t.Errorf("after a %d, a credential is in the log", got.Status)
			}
		}
	})
	t.Run("Caddy", func(t *testing.T) {
		e := behind(t)
		startCaddy(e, s.Listen)
		e.checkProtocols(box.ID, 1, 2)
		e.checkTunnel(box.ID)
		e.checkSecureCookie(box.ID)
	})
	t.Run("nginx", func(t *testing.T) {
		e := behind(t)
		startNginx(e, s.Listen)
		e.checkSecureCookie(box.ID)
		// Over HTTP/2, nginx holds a stream's head until its first event.
		e.checkProtocols(box.ID, 1)
		e.checkRequest(box.ID, e.client(2), 2)
		e.checkBodies(box.ID, e.client(2), 3<<20)
		e.checkTunnel(box.ID)
	})
}
