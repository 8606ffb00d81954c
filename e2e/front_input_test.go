package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// write connects and sends text, with CRLF for each newline.
func (e entrance) write(text string) net.Conn {
	e.t.Helper()
	conn, err := e.dial(e.t.Context(), "", "")
	e.Check(err)
	e.t.Cleanup(func() { _ = conn.Close() })
	e.Check(conn.SetDeadline(time.Now().Add(testbed.Limit)))
	// A refusal may come before the end.
	_, _ = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	return conn
}

func (e entrance) read(from *bufio.Reader) opened {
	e.t.Helper()
	response, err := http.ReadResponse(from, nil) //nolint:bodyclose // The connection is closed.
	e.Check(err)
	return opened{response}
}

func (e entrance) checkBadClients() {
	e.t.Helper()
	box := e.Create(testbed.App())
	e.Park(box.ID)
	post := "POST /echo HTTP/1.1\nHost: " + e.host(box.ID, testbed.AppPort) + "\n"
	for range 100 {
		e.write("")
		e.write(post + "Half: a hea")
		e.write(post + "Content-Length: 10\n\nhalf")
	}
	for text, want := range map[string]int{
		post + "Huge: " + strings.Repeat("a", 80<<10) + "\n\n": http.StatusRequestHeaderFieldsTooLarge,
		post + "Content-Length: 1\nContent-Length: 2\n\nab":    http.StatusBadRequest,
		post + "Content-Length: +1\n\na":                       http.StatusBadRequest,
		post + "Content-Length : 1\n\na":                       http.StatusBadRequest,
		post + "Transfer-Encoding: chunked, gzip\n\n":          http.StatusNotImplemented,
		post + "Host: other\n\n":                               http.StatusBadRequest,
		"this is not HTTP at all\n\n":                          http.StatusBadRequest,
	} {
		if got := e.read(bufio.NewReader(e.write(text))); got.StatusCode != want {
			e.t.Errorf("%.200q gave %s, want %d", text, got.Status, want)
		}
	}
	if got := e.Sandbox(box.ID).Status; got != api.StatusParked {
		e.t.Errorf("they left the sandbox %s", got)
	}

	// With both, the chunks are the body, and the app is told no other length.
	const inner = "GET /count HTTP/1.1\r\nHost: a\r\n\r\n"
	echo := e.echo(e.read(bufio.NewReader(e.write(post + "Content-Length: 4\nTransfer-Encoding: chunked\n\n20\n" + strings.ReplaceAll(inner, "\r", "") + "\n0\n\n"))))
	if echo.Body != inner || echo.Header["Content-Length"] != nil || e.Get(box.ID, "/count").Body != "1" {
		e.t.Errorf("the app got %+v", echo)
	}
	large := strings.Repeat("a", 60<<10)
	if got := e.echo(e.open(e.client(1), e.url(box.ID, testbed.AppPort, "/echo"), nil, "Large", large)); got.Header.Get("Large") != large {
		e.t.Error("a header within the limit did not arrive")
	}
}

func TestBadAndSilentClientsWakeNothingAndDelayNoOne(t *testing.T) {
	t.Parallel()
	t.Run("roused", func(t *testing.T) { directEntrance(t).checkBadClients() })
	t.Run("module", func(t *testing.T) {
		e, _ := exampleCaddy(t, testbed.Shared(t))
		e.checkBadClients()
	})
}

func TestAGuestsBadAnswersAreBoundedAndHarmNoOther(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "roused.yaml")
	if err := os.WriteFile(config, []byte("answer-wait: 5s\ndomain: box.test\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s := testbed.New(t, "--config", config)
	e := entrance{T: s, t: t, address: s.Listen, domain: "box.test"}
	request := e.Streams()
	request.WaitPort = testbed.StreamsPort
	bad, good := e.Create(request), e.Create(request)

	silent := e.write("GET /silent HTTP/1.1\nHost: " + e.host(bad.ID, testbed.StreamsPort) + "\n\n")
	for path, want := range map[string]string{"/garbage": "no valid HTTP", "/endless": "larger than 256 KiB"} {
		wantRouterProblem(t, e.reply(e.url(bad.ID, testbed.StreamsPort, path)), http.StatusBadGateway, api.CodeGuestError, want)
		e.open(e.client(1), e.url(good.ID, testbed.AppPort, "/"), nil)
	}
	if got := e.read(bufio.NewReader(silent)); got.StatusCode != http.StatusGatewayTimeout || !strings.Contains(e.text(got), "within 5s") {
		t.Errorf("silence gave %s", got.Status)
	}
	e.Eventually("nothing is in flight", func() bool {
		stats, err := e.Client.Stats(t.Context(), bad.ID)
		e.Check(err)
		return stats.InFlight == 0
	})
}
