package e2e

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func (r tunnelRig) tokenFor(ref string, port uint16, capability api.Capability) api.NewToken {
	r.t.Helper()
	token, err := r.Client.CreateToken(r.t.Context(), api.TokenRequest{Sandbox: ref, Port: port, Capabilities: []api.Capability{capability}})
	r.Check(err)
	return token
}

func TestATunnelKeepsToItsTokenAndEndsWithIt(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	for _, address := range []string{r.API, "http://" + r.Listen} {
		r.Park(sb)
		token := r.tokenFor(sb, testbed.AppPort, api.CapabilityPorts)
		client, reader := r.clientAt(address, token.Secret), r.clientAt(address, r.tokenFor(sb, 0, api.CapabilityRead).Secret)
		r.wantCode(api.CodeForbidden)(client.Dial(t.Context(), sb, slowSumPort))
		r.wantCode(api.CodeForbidden)(client.Dial(t.Context(), "any-other", testbed.AppPort))
		r.wantCode(api.CodeForbidden)(reader.Dial(t.Context(), sb, testbed.AppPort))
		r.wantCode(api.CodeForbidden)(reader.DialSSH(t.Context(), sb))
		r.wantStatus(sb, api.StatusParked)

		conn := r.dial(client, sb, testbed.AppPort)
		wantText(t, r.ask(conn, "/"), "app")
		ssh, err := client.DialSSH(t.Context(), sb)
		r.Check(errors.Join(err, r.Client.RevokeToken(t.Context(), token.ID)))
		r.wantCut(conn, "revoked")
		r.wantCut(ssh, "revoked")
		r.awaitInFlight(sb, 0)
	}
}

func TestSSHAllowsOnlyWhatItsTokenDoes(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	u, host := r.sshWith(r.Run("ssh-config")), sb+".rouse"
	r.Check(os.WriteFile(u.dir+"/note", nil, 0o644))
	const request = "GET / HTTP/1.0\r\n\r\n"

	u.token = r.tokenFor(sb, 0, api.CapabilityFiles).Secret
	u.run("", "scp", "note", host+":")
	u.wantFailure("needs the exec capability", "ssh", host, "true")
	u.wantFailure("needs the ports capability", "ssh", "-W", "localhost:8080", host)

	u.token = r.tokenFor(sb, 0, api.CapabilityExec).Secret
	wantText(t, u.run("", "ssh", host, "ls"), "note\n")
	u.run("", "scp", "note", host+":")

	u.token = r.tokenFor(sb, testbed.AppPort, api.CapabilityPorts).Secret
	if got := u.run(request, "ssh", "-W", "localhost:8080", host); !strings.HasSuffix(got, "\r\n\r\napp") {
		t.Errorf("the forward gave %q", got)
	}
	u.wantFailure("limited to port 8080", "ssh", "-W", "localhost:9000", host)
	u.wantFailure("needs the files capability", "scp", "note", host+":")
}

func TestNoRawConnectionTakesTheRoutersCookieToAGuest(t *testing.T) {
	r := sharedTunnels(t)
	address, request := testbed.FreeAddress(), tunnelBox()
	request.Ports = []api.Port{{Port: testbed.AppPort, Publish: address}}
	sb := r.Create(request).ID
	const get = "GET /count HTTP/1.1\r\nHost: 8080-another.localhost:15432\r\nCookie: rouse_session=theirs\r\n\r\n"

	published, forwarded := r.connect(address), r.dial(r.Client, sb, testbed.AppPort)
	_, err := io.WriteString(io.MultiWriter(published, forwarded), get)
	r.Check(err)
	r.wantReset(published)
	r.wantCut(forwarded, "Rouse's cookie")
	wantText(t, r.askOnce(address, "/count"), "1")
}

func TestThePortsGateStopsTunnelsAndThePreviewGateDoesNot(t *testing.T) {
	r := ownTunnels(t)
	// setGate leaves that one off, and no other.
	setGate := func(gate api.Gate) {
		allOn := api.Gates{}.Overlay(api.Gates{})
		_, err := r.Client.SetGates(t.Context(), allOn.With(gate, false))
		r.Check(err)
	}
	setGate(api.GatePreview)
	address, request := testbed.FreeAddress(), tunnelBox()
	request.Ports = []api.Port{{Port: testbed.AppPort, Publish: address}}
	sb := r.Create(request).ID
	forwarded, published := r.dial(r.Client, sb, testbed.AppPort), r.connect(address)
	wantText(t, r.ask(forwarded, "/count")+r.ask(published, "/count"), "12")

	setGate(api.GatePorts)
	r.wantCut(forwarded, "the ports gate")
	r.wantReset(published)
	r.Park(sb)
	r.wantRefused(address)
	r.wantCode(api.CodeFeatureOff)(r.Client.DialSSH(t.Context(), sb))
	r.fails(api.CodeFeatureOff, "the ports gate", "port-forward", sb, "0:8080")
	r.wantStatus(sb, api.StatusParked)

	setGate(api.GateEgressDomains)
	wantText(t, r.askOnce(address, "/count"), "3")
	metrics := newContract(t, r.T).call(http.StatusOK, "GET /metrics", "").Body
	for _, series := range []string{`{kind="forward",outcome="connected"} 1`, `{kind="published",outcome="connected"} 2`, `{kind="published",outcome="featureOff"} 1`} {
		if !strings.Contains(metrics, "rouse_tunnel_connections_total"+series) {
			t.Errorf("the metrics lack %s", series)
		}
	}
}
