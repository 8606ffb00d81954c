package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// wantEachRanOnce checks the app's own count of the requests that had a Run-Id.
func wantEachRanOnce(t *testing.T, s *testbed.T, ref string, requests int) {
	t.Helper()
	var runs map[string]int
	s.Check(json.Unmarshal([]byte(s.Get(ref, "/runs").Body), &runs))
	for id, n := range runs {
		if n != 1 {
			t.Errorf("request %s ran %d times", id, n)
		}
	}
	if len(runs) != requests {
		t.Errorf("%d of %d requests ran", len(runs), requests)
	}
}

func TestARequestWaitsForAnAppThatListensLateAndOnlyOnLoopback(t *testing.T) {
	s := testbed.Shared(t)
	box := s.Create(testbed.App("-delay", "3s", "-listen", "127.0.0.1:8080"))
	s.ParkCold(box.ID)
	if got := s.Get(box.ID, "/"); got.Body != "app" || got.Header.Get("Rouse-Wake") != "cold" {
		t.Errorf("got %+v", got)
	}
}

func TestALargeUploadWakesASandboxAndRunsOnce(t *testing.T) {
	s := testbed.Shared(t)
	box := s.Create(testbed.App())
	s.Get(box.ID, "/")
	body := make([]byte, 20<<20)
	_, _ = rand.Read(body)
	want := fmt.Sprintf("%x", sha256.Sum256(body))
	patient := &http.Transport{DialContext: s.DialRouter, ExpectContinueTimeout: testbed.Limit, DisableKeepAlives: true}

	for _, kind := range []string{"sized", "chunked", "expecting"} {
		s.Park(box.ID)
		request := s.Request(http.MethodPost, box.ID, "/hash", bytes.NewReader(body))
		request.Header.Set("Run-Id", kind)
		switch kind {
		case "chunked":
			request.ContentLength = -1
		case "expecting":
			request.Header.Set("Expect", "100-continue")
		}
		response, err := (&http.Client{Transport: patient, Timeout: testbed.Limit}).Do(request)
		s.Check(err)
		got, err := io.ReadAll(response.Body)
		if s.Check(response.Body.Close()); err != nil || string(got) != want || response.Header["Rouse-Wake"] == nil {
			t.Errorf("%s: %d %s, %v, %v", kind, response.StatusCode, got, response.Header, err)
		}
	}
	wantEachRanOnce(t, s, box.ID, 3)
}

func TestAPostAtAnyMomentOfAParkRunsOnce(t *testing.T) {
	s := testbed.Shared(t)
	box := s.Create(testbed.App())
	s.Get(box.ID, "/")
	s.Park(box.ID)
	s.Get(box.ID, "/")
	start := time.Now()
	s.Park(box.ID)
	parkTime := time.Since(start)

	// The 50 offsets cover a park and a little to either side of it. Each round
	// takes every fifth, so that a different one is the first to be held.
	const rounds, offsets = 5, 50
	step := parkTime / (offsets - 10)
	for round := range rounds {
		s.Get(box.ID, "/")
		var posts sync.WaitGroup
		for i := round; i < offsets; i += rounds {
			request := s.Request(http.MethodPost, box.ID, "/count", strings.NewReader("body"))
			request.Header.Set("Run-Id", strconv.Itoa(i))
			posts.Go(func() {
				time.Sleep(time.Duration(i) * step)
				if reply, err := s.Do(request); err != nil || reply.Status != http.StatusOK {
					t.Errorf("at offset %d: %+v, %v", i, reply, err)
				}
			})
		}
		time.Sleep(5 * step)
		_, err := s.Await(s.Client.Park(t.Context(), box.ID, api.ParkRequest{}, ""))
		posts.Wait()
		s.Check(err)
	}
	wantEachRanOnce(t, s, box.ID, offsets)
}

func TestARequestThatAParkCutsFailsAndIsNotSentAgain(t *testing.T) {
	s := testbed.Shared(t)
	box := s.Create(testbed.App())
	request := s.Request(http.MethodGet, box.ID, "/slow?for=1h", nil)
	request.Header.Set("Run-Id", "endless")
	var (
		caller sync.WaitGroup
		reply  testbed.Reply
		err    error
	)
	caller.Go(func() { reply, err = s.Do(request) })
	s.Eventually("the app has the request", func() bool { return strings.Contains(s.Get(box.ID, "/runs").Body, "endless") })
	s.Park(box.ID)
	caller.Wait()
	s.Check(err)
	wantRouterProblem(t, reply, 502, api.CodeGuestError, "not sent again")
	wantEachRanOnce(t, s, box.ID, 1)
}

func TestACrowdSharesOneWakeThatBelongsToNoneOfIt(t *testing.T) {
	s := testbed.Shared(t)
	request := testbed.App("-backlog", "4")
	// The hook makes the wake last, so that the first caller can leave during it.
	request.Hooks.OnWake = &api.Hook{Command: []string{"sleep", "1"}}
	box := s.Create(request)
	s.Get(box.ID, "/")
	s.Park(box.ID)

	first, err := s.DialRouter(t.Context(), "", "")
	s.Check(err)
	_, err = fmt.Fprintf(first, "GET / HTTP/1.1\r\nHost: 8080-%s.localhost\r\n\r\n", box.ID)
	s.Check(err)
	s.Eventually("the wake has begun", func() bool { return s.Sandbox(box.ID).Status != api.StatusParked })
	s.Check(first.Close())

	const others = 499
	var crowd sync.WaitGroup
	for i := range others {
		request := s.Request(http.MethodGet, box.ID, "/", nil)
		request.Header.Set("Run-Id", strconv.Itoa(i))
		crowd.Go(func() {
			if reply, err := s.Do(request); err != nil || reply.Body != "app" {
				t.Errorf("caller %d: %+v, %v", i, reply, err)
			}
		})
	}
	crowd.Wait()
	wantEachRanOnce(t, s, box.ID, others)
	if n := countEntries(t, s, box.ID, api.StatusWaking); n != 1 {
		t.Errorf("it woke %d times", n)
	}
}

func TestKeptConnectionsNeverOutliveTheirSandboxsRun(t *testing.T) {
	s := testbed.Shared(t)
	create := func(answer string) {
		request := testbed.App("-name", answer)
		request.Name = "reused-name"
		s.Create(request)
	}
	post := func(want string) {
		t.Helper()
		// Long enough for the router to keep a connection, and use it again.
		for start, n := time.Now(), 0; n < 3 || time.Since(start) < 200*time.Millisecond; n++ {
			if got := s.Send(s.Request(http.MethodPost, "reused-name", "/", strings.NewReader("body"))); got.Body != want {
				t.Fatalf("got %d %s, want %s", got.Status, got.Body, want)
			}
		}
	}
	create("first")
	post("first")
	s.Park("reused-name")
	post("first")
	s.Done(s.Client.Remove(t.Context(), "reused-name", ""))
	create("second")
	post("second")
}

func TestAFullWorkspaceAndADeafPortAreExplained(t *testing.T) {
	s := testbed.New(t, "--capacity-memory", "192MiB", "--port-wait", "2s")
	request := testbed.App()
	request.Ports = append(request.Ports, api.Port{Port: 9000, Public: true})
	request.WaitPort = testbed.AppPort
	parked := s.Create(request)
	s.Park(parked.ID)
	// With no idle TTL it is never parked to make room.
	other := s.Create(testbed.App())

	wantRouterProblem(t, s.Send(s.Request(http.MethodGet, parked.ID, "/", nil)), 503, api.CodeWorkspaceFull, "64MiB of 192MiB are free")
	s.Park(other.ID)
	s.Get(parked.ID, "/")

	deaf := s.Request(http.MethodGet, parked.ID, "/", nil)
	deaf.Host = "9000-" + parked.ID + ".localhost"
	wantRouterProblem(t, s.Send(deaf), 502, api.CodePortNotListening, "port 9000")
}
