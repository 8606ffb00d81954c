package api_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

// scripted returns a client whose server gives these bodies in turn, and notes each request.
func scripted(t *testing.T, status int, bodies ...string) (*api.Client, func() []string) {
	t.Helper()
	requests := make(chan string, len(bodies))
	left := make(chan string, len(bodies))
	for _, body := range bodies {
		left <- body
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case body := <-left:
			requests <- r.Method + " " + r.RequestURI
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		default:
			t.Errorf("one request too many: %s", r.RequestURI)
			w.WriteHeader(http.StatusTeapot)
		}
	}))
	t.Cleanup(server.Close)
	client, err := api.NewClient(server.URL+"/", "token")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client, func() (seen []string) {
		for range len(requests) {
			seen = append(seen, <-requests)
		}
		return seen
	}
}

func TestTheAddressMustBeAPlainURL(t *testing.T) {
	for _, address := range []string{"", "rouse.test:7070", "ftp://rouse.test", "http://", "http://me:hunter2@rouse.test", "http://rouse.test?x=1"} {
		if _, err := api.NewClient(address, "token"); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", address, err)
		}
	}
}

func TestANameStaysOnePathSegment(t *testing.T) {
	client, requests := scripted(t, http.StatusOK, "{}", "{}")
	for _, ref := range []string{"..", "a/park?x=1#y"} {
		if _, err := client.Get(t.Context(), ref); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := requests(), []string{"GET /v1/sandboxes/%2E%2E", "GET /v1/sandboxes/a%2Fpark%3Fx=1%23y"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestWhatCannotBeSentFaithfullyIsNotSent(t *testing.T) {
	client, _ := scripted(t, http.StatusOK, "{}")
	_, emptyLast := client.Get(t.Context(), "")
	_, emptyInner := client.Park(t.Context(), "", api.ParkRequest{}, "")
	_, binary := client.PutSecret(t.Context(), "KEY", api.SecretRequest{Value: "a\\\xff"})
	for _, err := range []error{emptyLast, emptyInner, binary} {
		if api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("got %v", err)
		}
	}
	if _, err := client.PutSecret(t.Context(), "KEY", api.SecretRequest{Value: `\ufffd and ` + "\ufffd"}); err != nil {
		t.Errorf("valid text was refused: %v", err)
	}
}

func TestEveryRefusalIsAnError(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		want   api.Code
	}{
		{http.StatusConflict, `{"status":409,"code":"operationInFlight","detail":"busy"}`, api.CodeOperationInFlight},
		{http.StatusBadGateway, "<h1>a proxy's page</h1>", api.CodeUnavailable},
		{http.StatusFound, "", api.CodeUnavailable},
	} {
		client, _ := scripted(t, c.status, c.body)
		_, err := client.Create(t.Context(), api.CreateRequest{}, "")
		if problem, ok := errors.AsType[*api.Error](err); !ok || problem.Code != c.want || problem.Status != c.status {
			t.Errorf("%d: got %v", c.status, err)
		}
	}
}

func TestACancelledCallReturnsTheCause(t *testing.T) {
	client, _ := scripted(t, http.StatusOK)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.ErrNoProgress)
	if _, err := client.Info(ctx); !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("got %v", err)
	}
}

func TestWaitAsksUntilTheEndAndReturnsTheFailure(t *testing.T) {
	client, requests := scripted(t, http.StatusOK, `{"id":"op1","status":"RUNNING"}`, `{"id":"op1","status":"FAILED","error":{"code":"bootFailed"}}`)
	op, err := client.Wait(t.Context(), api.Operation{ID: "op1", Status: api.OperationRunning})
	if op.Status != api.OperationFailed || api.CodeOf(err) != api.CodeBootFailed {
		t.Errorf("got %+v, %v", op, err)
	}
	if got := requests(); !slices.Equal(got, slices.Repeat([]string{"GET /v1/operations/op1?wait=30s"}, 2)) {
		t.Errorf("got %q", got)
	}
}

func TestListsFollowTheCursorWithTheSameFilter(t *testing.T) {
	client, requests := scripted(t, http.StatusOK, `{"items":[{"id":"a"}],"next":"c&1"}`, `{"items":[],"next":"c2"}`, `{"items":[{"id":"b"}]}`)
	var ids []string
	for sandbox, err := range client.AllSandboxes(t.Context(), api.SandboxFilter{Labels: api.Labels{"k": "a&b"}}) {
		ids = append(ids, fmt.Sprint(sandbox.ID, " ", err))
	}
	want := []string{"GET /v1/sandboxes?label=k%3Da%26b", "GET /v1/sandboxes?cursor=c%261&label=k%3Da%26b", "GET /v1/sandboxes?cursor=c2&label=k%3Da%26b"}
	if got := requests(); !slices.Equal(got, want) || !slices.Equal(ids, []string{"a <nil>", "b <nil>"}) {
		t.Errorf("got %q from %q", ids, got)
	}
}

func TestAnEmptyPageEndsEventsUnlessTheyAreFollowed(t *testing.T) {
	pages := []string{`{"items":[{"seq":1}],"next":"1"}`, `{"items":[],"next":"1"}`, `{"items":[{"seq":2}],"next":"2"}`}
	for _, follow := range []bool{false, true} {
		client, _ := scripted(t, http.StatusOK, pages...)
		events, want := client.AllEvents(t.Context(), api.EventFilter{}), uint64(1)
		if follow {
			events, want = client.FollowEvents(t.Context(), api.EventFilter{}), 2
		}
		var last uint64
		for event, err := range events {
			if last = event.Seq; err != nil || last == 2 {
				break
			}
		}
		if last != want {
			t.Errorf("following %t: ended at event %d", follow, last)
		}
	}
}

func TestEachCodeHasItsOwnKindOfStatus(t *testing.T) {
	for _, code := range api.Codes() {
		if status := code.HTTPStatus(); status < 400 || (status == http.StatusInternalServerError) != (code == api.CodeInternal) {
			t.Errorf("%s is sent as %d", code, status)
		}
	}
}
