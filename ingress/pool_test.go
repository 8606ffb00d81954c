package ingress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

const helloResponse = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"

// warmUp makes requests until one of them has used a kept connection.
func (r *rig) warmUp(host string) {
	r.t.Helper()
	client := r.send("")
	r.await("a connection is used again", func() bool {
		before := r.dials.Load()
		client.send("GET / HTTP/1.1\nHost: " + host + "\n\n")
		client.head().want(200, "hello")
		return r.dials.Load() == before
	})
	r.await("it is back in the pool", func() bool { return r.inFlight.Load() == 0 })
}

func TestKeptConnectionsSurviveNeitherACutNorAPark(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, hello)
			for _, interrupt := range []func(){func() { r.guest.Cut() }, r.restart} {
				r.warmUp(host)
				interrupt()
				r.admitted.Store(0)
				r.send("POST / HTTP/1.1\nHost: "+host+"\nContent-Length: 1\n\nx").head().want(200, "hello")
				if n := r.admitted.Load(); n != 1 {
					t.Errorf("admitted %d times", n)
				}
			}
			r.await("only the running guest has a pool", func() bool {
				r.handler.pools.mu.RLock()
				defer r.handler.pools.mu.RUnlock()
				return len(r.handler.pools.all) == 1
			})
		})
	}
}

func TestAConnectionThatTheAppHasClosedOrSpokenOnIsNotUsed(t *testing.T) {
	for name, spoil := range map[string]func(net.Conn){
		"closed":  func(c net.Conn) { _ = c.Close() },
		"timeout": func(c net.Conn) { _, _ = io.WriteString(c, "HTTP/1.1 408 Timeout\r\n\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			var conns sync.Map
			r := newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
				conns.Store(c, true)
				serveHello(c, reader)
			})
			r.warmUp(publicHost)
			for c := range conns.Range {
				spoil(c.(net.Conn))
			}
			pool := r.handler.pools.get(r.guest, 80)
			r.await("the news has crossed the channel", func() bool {
				pool.mu.Lock()
				defer pool.mu.Unlock()
				for _, c := range pool.idle {
					if c.usable() {
						return false
					}
				}
				return true
			})
			r.get(publicHost, "/").want(200, "hello")
		})
	}
}

func serveHello(c net.Conn, reader *bufio.Reader) {
	for {
		if _, err := http.ReadRequest(reader); err != nil {
			return
		}
		_, _ = io.WriteString(c, helloResponse)
	}
}

func TestARequestOnAKeptConnectionIsNeverSentAgain(t *testing.T) {
	var runs atomic.Int32
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crash" {
			runs.Add(1)
			panic(http.ErrAbortHandler)
		}
		hello(w, r)
	})
	r.warmUp(publicHost)
	r.get(publicHost, "/crash").wantProblem(api.CodeGuestError, "not sent again")
	if n := runs.Load(); n != 1 {
		t.Errorf("it ran %d times", n)
	}
}

func TestKeptConnectionsAreClosedInTime(t *testing.T) {
	var open atomic.Int32
	r := newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
		open.Add(1)
		defer open.Add(-1)
		serveHello(c, reader)
	})
	r.warmUp(publicHost)
	r.await("the app has no connection left", func() bool { return open.Load() == 0 })
}

// Were each to wait out idleLimit, these would take longer than their deadline.
func TestAnAppThatServesOneConnectionAtATimeAnswersABurst(t *testing.T) {
	callers := 2 * int(long/idleLimit)
	arrived := make(chan struct{})
	r := newRawRig(t, true, func(c net.Conn, reader *bufio.Reader) {
		<-arrived
		serveHello(c, reader)
	})
	var clients []*wire
	for range callers {
		clients = append(clients, r.send(fmt.Sprintf("GET / HTTP/1.1\nHost: %s\n\n", publicHost)))
	}
	r.await("each has a connection of its own", func() bool { return int(r.dials.Load()) == callers })
	close(arrived)
	for _, client := range clients {
		client.head().want(200, "hello")
	}
}
