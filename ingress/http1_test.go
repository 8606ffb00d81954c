package ingress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rouse-vm/rouse/api"
)

func TestAnAnswerThatIsNotHTTPIsABadGateway(t *testing.T) {
	for name, c := range map[string]struct{ response, detail string }{
		"nothing":       {"", "closed the connection"},
		"half a header": {"HTTP/1.1 200 OK\r\nA: b\r\n", "closed the connection"},
		"a banner":      {"SSH-2.0-x\r\n", "no valid HTTP"},
		"status 42":     {"HTTP/1.1 042 Odd\r\n\r\n", "out of range"},
		"two lengths":   {"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", "no valid HTTP"},
		"a huge header": {"HTTP/1.1 200 OK\r\n" + strings.Repeat("A: b\r\n", 1<<16) + "\r\n", "larger than 256 KiB"},
		"only interims": {strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 200), "interim"},
		"unasked 101":   {"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "did not ask"},
	} {
		t.Run(name, func(t *testing.T) {
			answering(t, c.response).get(publicHost, "/").wantProblem(api.CodeGuestError, c.detail)
		})
	}
}

func TestTheResponseArrivesAsItWasSent(t *testing.T) {
	got := answering(t, "HTTP/1.0 418 Teapot\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nDate: today\r\n"+
		"Connection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n\r\n<html>").get(publicHost, "/")
	got.want(418, "<html>")
	delete(got.Header, "Content-Length")
	delete(got.Header, "X-Hop") // net/http hides a Connection field that has "close"
	if diff := cmp.Diff(http.Header{"Set-Cookie": {"a", "b"}, "Date": {"today"}}, got.Header); diff != "" {
		t.Error(diff)
	}
}

func TestATruncatedResponseDoesNotPassForAWholeOne(t *testing.T) {
	for _, rest := range []string{"Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"} {
		if body, err := io.ReadAll(answering(t, "HTTP/1.1 200 OK\r\n"+rest).get(publicHost, "/").Body); err == nil {
			t.Errorf("%q was read as all of %q", body, rest)
		}
	}
}

func TestEarlyHintsPassAndStayApart(t *testing.T) {
	r := answering(t, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n")
	r.locked(func() { r.woke = api.DepthCold })
	client := r.send("GET / HTTP/1.1\nHost: " + publicHost + "\n\n")
	hints, final := client.head(), client.head()
	if hints.StatusCode != http.StatusEarlyHints || hints.Header.Get("Link") != "</a>" ||
		final.StatusCode != http.StatusNoContent || final.Header.Get("Link") != "" || final.Header.Get(WakeHeader) != "cold" {
		t.Errorf("got %d %v, then %d %v", hints.StatusCode, hints.Header, final.StatusCode, final.Header)
	}
}

func TestHeadKeepsItsLength(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			client := newRig(t, hello).send("HEAD / HTTP/1.1\nHost: " + host + "\n\nGET / HTTP/1.1\nHost: " + host + "\n\n")
			if got := client.head(); got.ContentLength != 5 {
				t.Errorf("the length is %d", got.ContentLength)
			}
			client.head().want(200, "hello")
		})
	}
}

func TestASmallRequestReachesTheAppInOnePiece(t *testing.T) {
	r := newRawRig(t, false, func(c net.Conn, _ *bufio.Reader) {
		piece := make([]byte, 4096)
		n, _ := c.Read(piece)
		_, _ = io.WriteString(c, "HTTP/1.0 200 OK\r\n\r\n"+string(piece[max(n-8, 0):n]))
	})
	client := r.send("POST / HTTP/1.1\nHost: " + publicHost + "\nContent-Length: 4\n\nbo")
	client.send("dy")
	client.head().want(200, "\r\n\r\nbody")
}

func TestAStreamIsPassedOnAsItComesAndIsInFlight(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			events := make(chan string)
			r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
				flush(w)
				for event := range events {
					_, _ = io.WriteString(w, event)
					flush(w)
				}
				w.Header().Set(http.TrailerPrefix+"Status", "7")
			})
			got := r.get(host, "/")
			for _, event := range []string{"one", "two"} {
				events <- event
				expect(t, got.Body, event)
			}
			if r.inFlight.Load() != 1 {
				t.Error("the stream is not in flight")
			}
			close(events)
			if got.want(200, ""); got.Trailer.Get("Status") != "7" {
				t.Errorf("the trailer is %v", got.Trailer)
			}
		})
	}
}

func BenchmarkForward(b *testing.B) {
	client := newRig(b, hello).send("")
	check(b, client.SetDeadline(time.Time{}))
	b.ReportAllocs()
	for b.Loop() {
		client.send("GET / HTTP/1.1\nHost: " + publicHost + "\n\n")
		client.head().want(200, "hello")
	}
}
