package e2e

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// wantRouterProblem fails unless the router refused with this code and text.
func wantRouterProblem(t *testing.T, reply testbed.Reply, status int, code api.Code, detail string) {
	t.Helper()
	var problem api.Error
	if json.Unmarshal([]byte(reply.Body), &problem) != nil || reply.Status != status || problem.Code != code ||
		!strings.Contains(problem.Detail, detail) || (status == http.StatusServiceUnavailable) != (reply.Header.Get("Retry-After") != "") {
		t.Fatalf("got %d %v %s, want %d %s with %q", reply.Status, reply.Header, reply.Body, status, code, detail)
	}
}

// rawExchange writes bytes to the router, and reads the head of the response.
func rawExchange(t *testing.T, s *testbed.T, text string) (*http.Response, io.ReadWriteCloser) {
	t.Helper()
	conn, err := s.DialRouter(t.Context(), "", "")
	s.Check(err)
	t.Cleanup(func() { _ = conn.Close() })
	s.Check(conn.SetDeadline(time.Now().Add(testbed.Limit)))
	_, err = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	s.Check(err)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	s.Check(err)
	return response, struct {
		io.Reader
		io.WriteCloser
	}{reader, conn}
}

func setAppPort(t *testing.T, s *testbed.T, ref string, port api.Port) {
	t.Helper()
	port.Port = testbed.AppPort
	_, err := s.Client.Update(t.Context(), ref, api.UpdateRequest{OpenPorts: []api.Port{port}})
	s.Check(err)
}

func TestTheAppGetsRequestsAsTheyWereSent(t *testing.T) {
	s := testbed.Shared(t)
	request := testbed.App("-listen", "127.0.0.1:8080")
	request.Name = "as-sent"
	box := s.Create(request)

	for proto, port := range map[string]api.Port{"HTTP/1.1": {Public: true}, "HTTP/2.0": {H2C: true}} {
		setAppPort(t, s, box.ID, port)
		t.Run(proto+" head", func(t *testing.T) {
			const host, target = "8080-As-Sent.LOCALHOST.:1", "/a%2Fb/../echo//%7e{x}?q=%zz;r=1&&s=a+b"
			response, _ := rawExchange(t, s.For(t), "PATCH "+target+" HTTP/1.1\nHost: "+host+"\nRouse-Token: "+s.Token+`
Content-Length: 4
Authorization: Bearer the-apps-own
Authorization: Bearer `+s.Token+`
Api_Key: kept
X-Twice: 1
X-Twice: 2
X-Forwarded-For: 192.0.2.1
X_Forwarded_Proto: https
Forwarded: for=192.0.2.1

body`)
			defer response.Body.Close()
			var got testbed.Echo
			s.For(t).Check(json.NewDecoder(response.Body).Decode(&got))
			want := testbed.Echo{Method: "PATCH", Target: target, Proto: proto, Host: host, Body: "body", Header: http.Header{
				"Content-Length": {"4"}, "Authorization": {"Bearer the-apps-own"}, "Api_key": {"kept"}, "X-Twice": {"1", "2"},
				"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {host}, "X-Forwarded-Proto": {"http"},
			}}
			if diff := cmp.Diff(want, got); diff != "" || response.Header["Server"] != nil {
				t.Errorf("%s\nthe response has %v", diff, response.Header)
			}
		})
		t.Run(proto+" two-way stream and trailer", func(t *testing.T) {
			s := s.For(t)
			body, feed := io.Pipe()
			defer feed.Close()
			request := s.Request(http.MethodPost, box.ID, "/mirror", body)
			request.Header.Set("Rouse-Token", s.Token)
			response, err := s.HTTP.Do(request)
			s.Check(err)
			defer response.Body.Close()
			pingPong(t, feed, response.Body)
			s.Check(feed.Close())
			_, err = io.ReadAll(response.Body)
			if want := fmt.Sprintf("%x", sha256.Sum256([]byte("ping"))); err != nil || response.Trailer.Get("Sum") != want {
				t.Errorf("the trailer is %v, %v", response.Trailer, err)
			}
		})
	}
}

func pingPong(t *testing.T, to io.Writer, from io.Reader) {
	t.Helper()
	got := make([]byte, 4)
	_, err := io.WriteString(to, "ping")
	if err == nil {
		_, err = io.ReadFull(from, got)
	}
	if err != nil || string(got) != "ping" {
		t.Fatalf("got %q back, %v", got, err)
	}
}

func TestRefusedRequestsCostNoWake(t *testing.T) {
	s := testbed.Shared(t)
	request := testbed.App()
	request.Ports = []api.Port{{Port: testbed.AppPort}, {Port: 9000, Public: true, NoWake: true}}
	box := s.Create(request)
	s.Park(box.ID)
	parked := s.Sandbox(box.ID)
	ask := func(host, token string) testbed.Reply {
		request := s.Request(http.MethodGet, box.ID, "/", nil)
		request.Host = host + ".localhost"
		request.Header.Set("Rouse-Token", token)
		return s.Send(request)
	}

	wantRouterProblem(t, ask("www", s.Token), 404, api.CodeNotFound, "<port>-<id or name>.localhost")
	wantRouterProblem(t, ask("8080-never-made", s.Token), 404, api.CodeNotFound, "never-made")
	wantRouterProblem(t, ask("22-"+box.ID, s.Token), 404, api.CodeNotFound, "port 22")
	wantRouterProblem(t, ask("8080-"+box.ID, ""), 401, api.CodeUnauthorized, "Rouse-Token")
	wantRouterProblem(t, ask("8080-"+box.ID, "wrong"), 401, api.CodeUnauthorized, "not valid")
	wantRouterProblem(t, ask("9000-"+box.ID, ""), 503, api.CodeParked, "")
	if diff := cmp.Diff(parked, s.Sandbox(box.ID)); diff != "" {
		t.Fatalf("the sandbox changed: %s", diff)
	}

	woken := ask("8080-"+box.ID, s.Token)
	depth := s.Sandbox(box.ID).LastWake
	if woken.Body != "app" || depth == "" || woken.Header.Get("Rouse-Wake") != string(depth) ||
		!strings.HasPrefix(woken.Header.Get("Server-Timing"), "wake;dur=") {
		t.Errorf("after a %s wake: %+v", depth, woken)
	}
	if next := s.Get(box.ID, "/"); next.Header["Rouse-Wake"] != nil || next.Header["Server-Timing"] != nil {
		t.Errorf("with no wake: %v", next.Header)
	}

	s.Done(s.Client.Remove(t.Context(), box.ID, ""))
	wantRouterProblem(t, ask("8080-"+box.ID, s.Token), 410, api.CodeRemoved, "")
	wantRouterMetrics(t, s, `rouse_router_requests_total{outcome="unauthorized"}`, `rouse_router_requests_total{outcome="answered"}`,
		`depth="`+string(depth)+`"`, `status="PARKED"`, "rouse_held_requests", "rouse_operations", "rouse_capacity")
}

func wantRouterMetrics(t *testing.T, s *testbed.T, series ...string) {
	t.Helper()
	if status, _ := scrapeWith(t, s, "wrong"); status != http.StatusUnauthorized {
		t.Errorf("/metrics with a wrong token gave %d", status)
	}
	_, text := scrapeWith(t, s, s.Token)
	for _, name := range series {
		if !strings.Contains(text, name) {
			t.Errorf("/metrics has no %s", name)
		}
	}
}

func TestAnOpenUpgradeOrStreamHoldsOffTheIdlePark(t *testing.T) {
	s := testbed.Shared(t)
	box := s.Create(testbed.App())
	response, socket := rawExchange(t, s, "GET /upgrade HTTP/1.1\nHost: 8080-"+box.ID+".localhost\nConnection: Upgrade\nUpgrade: websocket\n\n")
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("got %s", response.Status)
	}
	_, err := s.Client.Update(t.Context(), box.ID, api.UpdateRequest{IdleTTL: new(api.Duration(time.Second))})
	s.Check(err)
	time.Sleep(2 * time.Second)
	pingPong(t, socket, socket)

	events, err := s.HTTP.Do(s.Request(http.MethodGet, box.ID, "/ticks?n=1&every=2s", nil))
	s.Check(err)
	defer events.Body.Close()
	s.Check(socket.Close())
	if text, err := io.ReadAll(events.Body); err != nil || string(text) != "data: 0\n\n" || events.Header["Rouse-Wake"] != nil {
		t.Errorf("got %q, %v, %v", text, err, events.Header)
	}
	s.AwaitStatus(box.ID, api.StatusParked)
	if n := countEntries(t, s, box.ID, api.StatusParking); n != 1 {
		t.Errorf("it began to park %d times", n)
	}
}

func TestOnlyAuthorisedRequestsMoveTheIdleDeadline(t *testing.T) {
	s := testbed.Shared(t)
	request := testbed.App()
	request.Ports[0].Public = false
	request.IdleTTL = new(api.Duration(time.Hour))
	box := s.Create(request)
	created := s.Sandbox(box.ID).IdleDeadline
	wantRouterProblem(t, s.Send(s.Request(http.MethodGet, box.ID, "/", nil)), 401, api.CodeUnauthorized, "private")
	if got := s.Sandbox(box.ID).IdleDeadline; created.IsZero() || !got.Equal(created) {
		t.Errorf("a refused request moved the deadline from %v to %v", created, got)
	}
	s.Get(box.ID, "/count")
	if got := s.Sandbox(box.ID).IdleDeadline; !got.After(created) {
		t.Errorf("a request moved the deadline from %v to %v", created, got)
	}

	_, err := s.Client.Update(t.Context(), box.ID, api.UpdateRequest{IdleTTL: new(api.Duration(time.Second))})
	s.Check(err)
	s.AwaitStatus(box.ID, api.StatusParked)
	if got := s.Get(box.ID, "/count"); got.Body != "2" || got.Header["Rouse-Wake"] == nil {
		t.Errorf("after an idle park: %+v", got)
	}
}

// countEntries is how often a sandbox has entered a status.
func countEntries(t *testing.T, s *testbed.T, id string, status api.Status) (n int) {
	t.Helper()
	for event, err := range s.Client.AllEvents(t.Context(), api.EventFilter{Sandbox: id}) {
		if s.Check(err); event.Kind == api.EventStatus && event.Status == status {
			n++
		}
	}
	return n
}

func scrapeWith(t *testing.T, s *testbed.T, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.API+"/metrics", nil)
	s.Check(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	s.Check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.Check(err)
	return response.StatusCode, string(text)
}
