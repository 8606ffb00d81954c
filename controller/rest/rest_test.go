package rest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/access/accesstest"
)

// These tests have no controller: each request must be answered before it would reach one.

func askWith(handler http.Handler, authorization, method, target, body string) (*httptest.ResponseRecorder, api.Error) {
	request := httptest.NewRequest(method, target, strings.NewReader(body))
	request.Header.Set("Authorization", authorization)
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	var problem api.Error
	if response.Header().Get("Content-Type") == problemType {
		_ = json.Unmarshal(response.Body.Bytes(), &problem)
	}
	return response, problem
}

func TestOnlyTheRightTokenGetsIn(t *testing.T) {
	for _, c := range []struct {
		token, header string
		want          int
	}{
		{"right", "Bearer right", 200}, {"right", "bearer  right", 200},
		{"right", "", 401}, {"right", "right", 401}, {"right", "Basic right", 401}, {"right", "Bearer righ", 401},
		{"", "Bearer ", 401}, {"", "", 401},
	} {
		response, problem := askWith(New(Config{Keys: accesstest.Keys(t, c.token)}), c.header, http.MethodGet, "/openapi.json", "")
		if refused := problem.Code == api.CodeUnauthorized; response.Code != c.want || refused != (c.want == 401) {
			t.Errorf("%+v: got %d, %+v", c, response.Code, problem)
		}
	}
}

func TestAMalformedRequestGetsAProblemThatNamesTheField(t *testing.T) {
	const create, update, secret = "POST /v1/sandboxes", "PATCH /v1/sandboxes/web", "PUT /v1/secrets/KEY"
	handler := New(Config{Keys: accesstest.Keys(t, "right")})
	for _, c := range []struct {
		request, body string
		status        int
		field, want   string
	}{
		{create, `{"name":`, 400, "", "not valid JSON at byte 8"},
		{create, `{} {}`, 400, "", "not valid JSON"},
		{create, "{\"name\":\"caf\xe9\"}", 400, "", "UTF-8"},
		{create, `[]`, 400, "", "expected object"},
		{create, strings.Repeat("[", 100_000), 400, "", "not valid JSON"},
		{create, `{"name":"` + strings.Repeat("x", maxBodyBytes) + `"}`, 413, "", "1MiB"},
		{create, `{"memroy":1}`, 400, "memroy", "not a known field"},
		{create, "\uFEFF" + `{"memory":"lots"}`, 400, "memory", "like 512MiB"},
		{create, `{"cpus":"2"}`, 400, "cpus", "expected integer"},
		{create, `{"cpus":1e30}`, 400, "cpus", "whole number"},
		{create, `{"idle_ttl":300}`, 400, "idle_ttl", `like "90s"`},
		{create, `{"ports":[{"port":80},{"port":70000}]}`, 400, "ports[1].port", "1 to 65535"},
		{create, `{"ports":[{"port":-1}]}`, 400, "ports[0].port", "1 to 65535"},
		{create, `{"ports":[{}]}`, 400, "ports[0].port", "is required"},
		{create, `{"hooks":{"on_boot":{"command":["x"],"timeout":"soon"}}}`, 400, "hooks.on_boot.timeout", "not a duration"},
		{create, `{"network":"bridge"}`, 400, "network", "policy, none"},
		{create + "?wait=6m", `{}`, 400, "wait", "at most 5m"},
		{create + "?wait=30", `{}`, 400, "wait", "not a duration"},
		{update, ``, 400, "", "body is required"},
		{update, `{"ttl":null}`, 400, "ttl", `"none"`},
		{secret, `{"value":"hunter2"`, 400, "", "not valid JSON"},
		{secret, `{"value":["hunter2"]}`, 400, "value", "expected string"},
		{secret, `{"valeu":"hunter2"}`, 400, "value", "is required"},
		{"PUT /v1/templates/a", `{"name":"b"}`, 400, "name", "in the path"},
		{"GET /v1/sandboxes?state=failed", ``, 400, "state", "unknown query parameter"},
		{"GET /v1/sandboxes?status=asleep", ``, 400, "status", "PARKED"},
		{"GET /v1/sandboxes?label=team", ``, 400, "label", "KEY=VALUE"},
		{"GET /v1/sandboxes?label=a=1&label=a=2", ``, 400, "label", "two values"},
		{"GET /v1/sandboxes?label=a=1;b", ``, 400, "", "query"},
		{"GET /v1/sandboxes?label=a=100%", ``, 400, "", "query"},
		{"GET /v1/sandboxes?status=failed&status=parked", ``, 400, "status", "one value"},
		{"GET /v1/events?limit=0", ``, 400, "limit", ">= 1"},
		{"GET /v2/sandboxes", ``, 404, "", "/openapi.json"},
		{"POST /v1/sandboxes//park", ``, 404, "", "no path"},
		{"DELETE /v1/sandboxes/a/../b", ``, 404, "", "no path"},
		{"DELETE /v1/sandboxes", ``, 405, "", "takes GET, POST"},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		response, problem := askWith(handler, "Bearer right", method, target, c.body)
		if response.Code != c.status || problem.Status != c.status || problem.Field != c.field ||
			!strings.Contains(problem.Detail, c.want) || strings.Contains(response.Body.String(), "hunter2") {
			t.Errorf("%s %.60q: got %d %.300s", c.request, c.body, response.Code, response.Body)
		}
	}
}

func TestTheCauseOfAnInternalErrorGoesOnlyToTheLog(t *testing.T) {
	var log strings.Builder
	s := New(Config{Keys: accesstest.Keys(t, "right"), Logger: slog.New(slog.NewTextHandler(&log, nil))}).(*server)
	var failure error
	huma.Register(s.api, route(http.MethodGet, "/typed", "", "typed", ""), func(context.Context, *struct{}) (*struct{}, error) { return nil, failure })
	s.stream(route(http.MethodGet, "/stream", "", "stream", ""), func(http.ResponseWriter, *http.Request) error { return failure })

	for _, target := range []string{"/typed", "/stream"} {
		log.Reset()
		failure = errors.New("open /data/state.db")
		response, problem := askWith(s, "Bearer right", http.MethodGet, target, "")
		if problem.Code != api.CodeInternal || strings.Contains(response.Body.String(), "state.db") || !strings.Contains(log.String(), "state.db") {
			t.Errorf("%s: sent %s and logged %s", target, response.Body, &log)
		}
		failure = fmt.Errorf("waking: %w", api.Errorf(api.CodeWorkspaceFull, "no room"))
		response, problem = askWith(s, "Bearer right", http.MethodGet, target, "")
		if response.Code != http.StatusServiceUnavailable || problem.Detail != "no room" || response.Header().Get("Retry-After") == "" {
			t.Errorf("%s: got %d %v %s", target, response.Code, response.Header(), response.Body)
		}
	}
}

func TestAStreamThatFailsPartWayIsCut(t *testing.T) {
	s := New(Config{Keys: accesstest.Keys(t, "right"), Logger: slog.New(slog.DiscardHandler)}).(*server)
	s.stream(route(http.MethodGet, "/stream", "", "stream", ""), func(w http.ResponseWriter, _ *http.Request) error {
		_, _ = io.WriteString(w, "the first half")
		_ = http.NewResponseController(w).Flush()
		return errors.New("the guest went away")
	})
	listener := httptest.NewServer(s)
	defer listener.Close()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, listener.URL+"/stream", nil)
	request.Header.Set("Authorization", "Bearer right")
	response, err := listener.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", body, err)
	}
}

func FuzzABodyIsDecodedAsJSONIsOrItsFieldIsNamed(f *testing.F) {
	for _, seed := range []string{`{"ports":[{"port":70000}]}`, `{"hooks":{"on_boot":{"timeout":"x"}}}`, `{"MEMORY":"1g"}`, `{`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		err := decodeJSON(data, new(api.CreateRequest))
		if err == nil {
			if body := strings.TrimPrefix(string(data), "\uFEFF"); !json.Valid([]byte(body)) {
				t.Fatalf("%q was accepted", data)
			}
			return
		}
		if field, _, ok := parseFieldError(err.Error()); ok && field == "" && data[0] == '{' {
			t.Fatalf("%q: no field in %v", data, err)
		}
	})
}
