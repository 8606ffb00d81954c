// Package probe lets a test send bytes from inside a guest. The test app serves
// Handler, and the test posts it a Request.
package probe

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Path is where the test app serves Handler.
const Path = "/probe"

const (
	defaultWait = time.Minute
	maxReply    = 1 << 20
)

// Request is one exchange: connect, send, and read the reply.
type Request struct {
	// Network is tcp by default, or udp.
	Network, Address string
	// From is the local address, if not the guest's own.
	From string
	// Keep names a connection that stays open. Without an Address it is used again.
	Keep string
	Send []byte
	// Piece, if set, is how many bytes each write has.
	Piece     int
	HalfClose bool
	// Until is where the reply ends. If empty it ends with the stream or the datagram.
	Until string
	// NoReply ends the exchange after the sending.
	NoReply bool
	// Wait bounds the exchange.
	Wait time.Duration
	// Times repeats the exchange, AtOnce at a time.
	Times, AtOnce int
}

// Outcome is how one or more exchanges went. Error begins with dial, write or read.
type Outcome struct {
	Reply []byte
	Error string
	Count int
}

// Handler answers a Request with a list of its distinct outcomes.
type Handler struct{ kept sync.Map }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request Request
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var (
		mu       sync.Mutex
		outcomes []Outcome
		group    sync.WaitGroup
	)
	turns := make(chan struct{}, max(request.AtOnce, 1))
	for i := 0; i < max(request.Times, 1) && r.Context().Err() == nil; i++ {
		turns <- struct{}{}
		group.Go(func() {
			reply, problem := h.exchange(&request)
			<-turns
			mu.Lock()
			defer mu.Unlock()
			if at := slices.IndexFunc(outcomes, func(o Outcome) bool { return o.Error == problem && slices.Equal(o.Reply, reply) }); at >= 0 {
				outcomes[at].Count++
			} else {
				outcomes = append(outcomes, Outcome{reply, problem, 1})
			}
		})
	}
	group.Wait()
	_ = json.NewEncoder(w).Encode(outcomes)
}

func (h *Handler) exchange(r *Request) (reply []byte, problem string) {
	deadline := time.Now().Add(cmp.Or(r.Wait, defaultWait))
	conn, err := h.connect(r, deadline)
	if err != nil {
		return nil, describe("dial", err)
	}
	if r.Keep == "" {
		defer conn.Close()
	}
	_ = conn.SetDeadline(deadline)
	for piece := range slices.Chunk(r.Send, cmp.Or(r.Piece, len(r.Send)+1)) {
		if _, err := conn.Write(piece); err != nil {
			return nil, describe("write", err)
		}
	}
	if r.HalfClose {
		_ = conn.(*net.TCPConn).CloseWrite()
	}
	if r.NoReply {
		return nil, ""
	}
	buffer := make([]byte, 8<<10)
	for len(reply) < maxReply {
		n, err := conn.Read(buffer)
		reply = append(reply, buffer[:n]...)
		switch {
		case errors.Is(err, io.EOF) && r.Until == "":
			return reply, ""
		case err != nil:
			return reply, describe("read", err)
		case r.Network == "udp", r.Until != "" && string(reply[max(0, len(reply)-len(r.Until)):]) == r.Until:
			return reply, ""
		}
	}
	return reply, "read: too long"
}

func (h *Handler) connect(r *Request, deadline time.Time) (net.Conn, error) {
	if r.Address == "" {
		if conn, ok := h.kept.Load(r.Keep); ok {
			return conn.(net.Conn), nil
		}
		return nil, net.ErrClosed
	}
	dialer := net.Dialer{Deadline: deadline, KeepAlive: -1}
	if r.From != "" && r.Network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: net.ParseIP(r.From)}
	} else if r.From != "" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(r.From)}
	}
	conn, err := dialer.Dial(cmp.Or(r.Network, "tcp"), r.Address)
	if err == nil && r.Keep != "" {
		if old, replaced := h.kept.Swap(r.Keep, conn); replaced {
			_ = old.(net.Conn).Close()
		}
	}
	return conn, err
}

// describe leaves out addresses, so that outcomes can be counted.
func describe(step string, err error) string {
	for {
		switch inner := err.(type) { //nolint:errorlint // It unwraps one layer at a time.
		case *net.DNSError:
			return step + ": " + inner.Err
		case interface{ Unwrap() error }:
			err = inner.Unwrap()
		default:
			return step + ": " + err.Error()
		}
	}
}
