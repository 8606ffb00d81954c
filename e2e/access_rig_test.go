package e2e

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// accessRig is a test's view of credentials and the ports that they open.
type accessRig struct{ cliUser }

func sharedAccess(t *testing.T) accessRig {
	t.Helper()
	t.Parallel()
	return accessRig{cliUser{testbed.Shared(t), t}}
}

func ownAccess(t *testing.T, args ...string) accessRig {
	t.Helper()
	t.Parallel()
	return accessRig{cliUser{testbed.New(t, args...), t}}
}

// app runs the test app behind a port in its short form.
func (r accessRig) app(name, port string) api.Sandbox {
	r.t.Helper()
	parsed, err := api.ParsePort(port)
	r.Check(err)
	request := testbed.App("-name", name)
	request.Name, request.Ports, request.WaitPort, request.Env = name, []api.Port{parsed}, testbed.AppPort, api.Env{"PASSWORD": "hunter2"}
	return r.Create(request)
}

// holder has a session token.
type holder struct {
	api.NewToken
	client *api.Client
}

func (r accessRig) token(flags string) holder {
	r.t.Helper()
	made := printed[api.NewToken](r.cliUser, "token create "+flags)
	client, err := api.NewClient(r.API, made.Secret)
	r.Check(err)
	r.t.Cleanup(client.Close)
	return holder{made, client}
}

// as runs a command line with a token.
func (r accessRig) as(h holder, line string) testbed.Result {
	cmd := r.Command(r.t.Context(), strings.Fields(line)...)
	cmd.Env = append(cmd.Env, "ROUSE_TOKEN="+h.Secret)
	return testbed.Capture(cmd)
}

// fetch gets a URL with header names and values, and follows no redirect.
func (r accessRig) fetch(address string, header ...string) testbed.Reply {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, strings.TrimSpace(address), nil)
	r.Check(err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := r.HTTP.Transport.RoundTrip(request)
	r.Check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	r.Check(err)
	return testbed.Reply{Status: response.StatusCode, Header: response.Header, Body: string(body)}
}

func (r accessRig) wantBody(reply testbed.Reply, body string) {
	r.t.Helper()
	if reply.Status != http.StatusOK || reply.Body != body {
		r.t.Fatalf("got %d %.300q, want %q", reply.Status, reply.Body, body)
	}
}

func (r accessRig) wantRefusal(reply testbed.Reply, code api.Code, detail string) {
	r.t.Helper()
	wantRouterProblem(r.t, reply, code.HTTPStatus(), code, detail)
}

func (r accessRig) wantCode(err error, code api.Code) {
	r.t.Helper()
	if api.CodeOf(err) != code {
		r.t.Errorf("got %v, want %s", err, code)
	}
}

func (r accessRig) wantParked(ref string) {
	r.t.Helper()
	if got := r.Sandbox(ref).Status; got != api.StatusParked {
		r.t.Fatalf("%s is %s, and should have stayed parked", ref, got)
	}
}

// echoing opens an upgraded connection to the test app, with one more header line.
func (r accessRig) echoing(address, field string) io.ReadWriter {
	r.t.Helper()
	at, err := url.Parse(address)
	r.Check(err)
	response, conn := rawExchange(r.t, r.T, "GET /upgrade HTTP/1.1\nHost: "+at.Host+"\nConnection: Upgrade\nUpgrade: echo\n"+field+"\n\n") //nolint:bodyclose // The connection is closed.
	if response.StatusCode != http.StatusSwitchingProtocols {
		r.t.Fatalf("the upgrade gave %s", response.Status)
	}
	r.wantEcho(conn)
	return conn
}

func (r accessRig) wantEcho(conn io.ReadWriter) {
	r.t.Helper()
	_, err := io.WriteString(conn, "ping")
	r.Check(err)
	_, err = io.ReadFull(conn, make([]byte, 4))
	r.Check(err)
}

func (r accessRig) wantClosed(conn io.Reader) {
	r.t.Helper()
	if _, err := conn.Read(make([]byte, 1)); err == nil || strings.Contains(err.Error(), "timeout") {
		r.t.Fatalf("the stream is open: %v", err)
	}
}

func (r accessRig) awaitInFlight(ref string, want int) {
	r.t.Helper()
	r.Eventually("the work in flight is as it should be", func() bool {
		stats, err := r.Client.Stats(r.t.Context(), ref)
		r.Check(err)
		return stats.InFlight == want
	})
}
