package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/internal/datadir"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/acmetest"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// certifiedNames returns the names in the certificate that a host name gets, if that is valid.
func (e entrance) certifiedNames(host string) []string {
	e.t.Helper()
	config := e.tls()
	config.ServerName = host
	conn, err := (&tls.Dialer{Config: config}).DialContext(e.bounded(), "tcp", e.address)
	if err != nil {
		return nil
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].DNSNames
}

func (e entrance) awaitWildcard() {
	e.t.Helper()
	e.Eventually("the wildcard is served", func() bool { return slices.Contains(e.certifiedNames("80-any."+e.domain), "*."+e.domain) })
}

// checkCustomDomain shows that a name gets a certificate only once it leads to a port,
// and that getting it wakes nothing.
func (e entrance) checkCustomDomain(ref, name string) {
	e.t.Helper()
	if got := e.certifiedNames(name); got != nil {
		e.t.Fatalf("an unknown name got a certificate for %v", got)
	}
	setAppPort(e.t, e.T, ref, api.Port{Public: true, Domains: []string{name}})
	e.Park(ref)
	if got := e.certifiedNames(name); !slices.Equal(got, []string{name}) || e.Sandbox(ref).Status != api.StatusParked {
		e.t.Fatalf("%s got a certificate for %v, and left the sandbox %s", name, got, e.Sandbox(ref).Status)
	}
	if got := e.reply(fmt.Sprintf("https://%s:%d/", name, tcpPort(e.address))); got.Body != "app" {
		e.t.Errorf("%s gave %+v", name, got)
	}
}

func internalEntrance(t *testing.T, domain string, args ...string) entrance {
	t.Helper()
	s := testbed.New(t, append(args, "--tls", "internal", "--domain", domain)...)
	return entrance{T: s, t: t, address: s.Listen, domain: domain, rootFile: filepath.Join(s.Data, "caddy", embedded.RootFile)}
}

func TestTheInternalCAServesEveryProtocolAndTheAPI(t *testing.T) {
	t.Parallel()
	e := internalEntrance(t, "localhost", "--api-host", "localhost")
	if !strings.Contains(e.Log(), e.rootFile) {
		t.Error("the log does not say where the root is")
	}
	box := e.Create(e.Streams())
	e.checkProtocols(box.ID, 1, 2, 3)
	e.checkDuplex(box.ID, 3, 3<<20)
	e.checkTunnel(box.ID)
	e.checkSecureCookie(box.ID)
	e.checkCustomDomain(box.ID, "app.customer.test")
	if got := e.reply(box.Ports[0].URL).Header.Get("Alt-Svc"); !strings.Contains(got, "h3=") {
		t.Errorf("HTTP/3 is offered as %q", got)
	}

	events := e.open(e.client(3), e.url(box.ID, testbed.StreamsPort, "/events"), nil)
	signalReload(e.T, "reloaded")
	e.emit(box.ID, events, "over HTTP/3, after a reload")
	e.Check(events.Body.Close())
	e.checkRequest(box.ID, e.client(3), 3)

	t.Run("rouse", func(t *testing.T) {
		rouse := func(caFile string) testbed.Result {
			cmd := e.Command(t.Context(), "exec", box.ID, "--", "echo", "inside")
			cmd.Env = append(cmd.Env, fmt.Sprint("ROUSE_API=https://localhost:", tcpPort(e.address)), "ROUSE_CA_FILE="+caFile)
			return testbed.Capture(cmd)
		}
		if got := rouse(e.rootFile); got.Stdout != "inside\n" {
			t.Errorf("with the root: %+v", got)
		}
		if got := rouse(""); got.Code == 0 || !strings.Contains(got.Stderr, "unknown authority") {
			t.Errorf("without the root: %+v", got)
		}
	})
	t.Run("curl", func(t *testing.T) {
		needs.Programs(t, "curl")
		for flag, want := range map[string]string{"--http1.1": "app 1.1", "--http2": "app 2"} {
			e.in(t).Park(box.ID)
			curl := exec.CommandContext(t.Context(), "curl", "-qsS", "--noproxy", "*", flag, "--cacert", e.rootFile, "-w", " %{http_version}", box.Ports[0].URL)
			if got := testbed.Capture(curl); got.Stdout != want {
				t.Errorf("curl %s gave %+v", flag, got)
			}
		}
	})
	t.Run("through the module", func(t *testing.T) {
		front := entrance{T: e.For(t), t: t, address: testbed.FreeAddress(), domain: "localhost"}
		storage := t.TempDir()
		front.rootFile = filepath.Join(storage, embedded.RootFile)
		front.Keep(testbed.StartCaddy(t.Context(), front.address, fmt.Sprintf(`{
			rouse {
				node https://localhost:%d
				token_file %s
				ca_file %s
			}
			on_demand_tls {
				permission rouse
			}
			storage file_system %s
			default_bind 127.0.0.1
			auto_https disable_redirects
			skip_install_trust
		}
		https://:%d {
			tls internal {
				on_demand
			}
			rouse
		}`, tcpPort(e.address), filepath.Join(e.Data, datadir.RelayTokenFile), e.rootFile, storage, tcpPort(front.address))))
		front.checkProtocols(box.ID, 3)
		front.checkTunnel(box.ID)
		front.checkSecureCookie(box.ID)
		front.checkCustomDomain(box.ID, "relayed.customer.test")
	})
}

func TestCertificatesComeFromAnACMEServerOrFromFiles(t *testing.T) {
	t.Parallel()
	address, plain, dir := testbed.FreeAddress(), testbed.FreeAddress(), t.TempDir()
	dns := acmetest.NewDNS(t, "box.test")
	ca := acmetest.NewCA(t, dns, tcpPort(plain), tcpPort(address))
	acme := []string{"--domain", "box.test", "--tls", "acme", "--acme-directory", ca.Directory, "--acme-ca-file", ca.DirectoryCAFile, "--acme-email", "ops@box.test"}
	s := testbed.NewWith(t, testbed.Options{Listen: address, Args: slices.Concat(acme, []string{"--acme-dns", dns.Address, "--acme-dns-key", dns.KeyFile, "--acme-dns-wait", "100ms"})})
	e := entrance{T: s, t: t, address: address, domain: "box.test", rootFile: ca.RootFile}
	box := e.Create(testbed.App())
	orders := func() int { return strings.Count(ca.Log(), "Added order") }

	e.awaitWildcard()
	e.checkRequest(box.ID, e.client(2), 2)
	e.Eventually("the challenge's record is deleted", func() bool { return len(dns.Records()) == 0 })
	e.checkCustomDomain(box.ID, "by-tls.customer.test")
	e.Check(e.Restart(t.Context()))
	e.awaitWildcard()
	if e.certifiedNames("by-tls.customer.test") == nil || orders() != 2 {
		t.Errorf("after a restart there have been %d orders, for two certificates", orders())
	}

	// On another port the CA's TLS challenge cannot arrive, which leaves the HTTP one.
	supplied := e
	cert, key := acmetest.WriteCertificate(t, dir, 1000*time.Hour, "*.box.test")
	e.Listen, e.Args = testbed.FreeAddress(), slices.Concat(acme, []string{"--tls-cert", cert, "--tls-key", key, "--redirect-listen", plain})
	e.Check(e.Restart(t.Context()))
	e.address, supplied.address, supplied.rootFile = e.Listen, e.Listen, cert
	supplied.checkRequest(box.ID, supplied.client(1), 1)
	e.checkCustomDomain(box.ID, "by-http.customer.test")

	redirect := entrance{T: s, t: t, address: plain, domain: "box.test"}
	if got := redirect.reply(redirect.url(box.ID, 8080, "/a?b={env.HOME}")); got.Status != http.StatusPermanentRedirect ||
		got.Header.Get("Location") != e.url(box.ID, 8080, "/a?b={env.HOME}") {
		t.Errorf("plain HTTP gave %+v", got)
	}

	// A renewed certificate is served after a reload, and a broken one is not.
	acmetest.WriteCertificate(t, dir, 1000*time.Hour, "*.box.test", "renewed.test")
	signalReload(s, "reloaded")
	e.Check(os.WriteFile(key, nil, 0o600))
	signalReload(s, "cannot reload")
	if got := supplied.certifiedNames("80-any.box.test"); !slices.Contains(got, "renewed.test") {
		t.Errorf("after the reloads the certificate is for %v", got)
	}
}
