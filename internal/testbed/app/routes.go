package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/internal/testbed/probe"
)

type app struct {
	name, instance string
	counter        atomic.Int64

	mu     sync.Mutex
	runs   map[string]int
	filler [][]byte
}

// routes answers in plain text with no final newline, unless it says otherwise.
//
//	/               the -name flag
//	/count          adds one to a counter in memory, and gives it
//	/instance       a random word chosen when the process started
//	/clock          the wall clock, in Unix nanoseconds
//	/random         16 bytes from the kernel, in hex
//	/hostname       the host name
//	/hash           the body's SHA-256, in hex
//	/echo           the request, as JSON; so does any path that has "echo" in it
//	/mirror         the body, as it arrives, and then its SHA-256 in the trailer Sum
//	/upgrade        switches to the protocol asked for, and sends back what it gets
//	/slow?for=2s    answers after that long
//	/ticks?n=3&every=1s  a stream of server-sent events
//	/bytes?n=1024   that many zero bytes
//	/fill?mib=16    fills more memory, and gives the SHA-256 of all that is filled
//	/touch?mib=16   changes every page of that much of the filled memory
//	/tally?of=x     adds one to the counter of that name, and gives the instance and the count
//	/garble         writes random bytes to the sandbox's channel
//	/probe          sends bytes from inside the guest; see package probe
//	/runs           how many requests have had each Run-Id header, as JSON
func (a *app) routes() http.Handler {
	mux := http.NewServeMux()
	text := func(pattern string, answer func(*http.Request) string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, answer(r)) })
	}
	text("/{$}", func(*http.Request) string { return a.name })
	text("/count", func(*http.Request) string { return strconv.FormatInt(a.counter.Add(1), 10) })
	text("/instance", func(*http.Request) string { return a.instance })
	text("/clock", func(*http.Request) string { return strconv.FormatInt(time.Now().UnixNano(), 10) })
	text("/random", random)
	text("/hostname", func(*http.Request) string { name, _ := os.Hostname(); return name })
	text("/hash", hash)
	text("/slow", func(r *http.Request) string { time.Sleep(duration(r, "for")); return "done" })
	text("/fill", func(r *http.Request) string { a.fill(number(r, "mib")); return a.sum() })
	text("/touch", func(r *http.Request) string { a.touch(number(r, "mib")); return "done" })
	text("/tally", a.tally)
	text("/garble", garble)
	text("/runs", a.listRuns)
	mux.Handle(probe.Path, new(probe.Handler))
	mux.HandleFunc("/mirror", mirror)
	mux.HandleFunc("/upgrade", upgrade)
	mux.HandleFunc("/ticks", ticks)
	mux.HandleFunc("/bytes", zeros)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("Run-Id"); id != "" {
			a.mu.Lock()
			a.runs[id]++
			a.mu.Unlock()
		}
		// Ahead of the mux, which would tidy the path.
		if strings.Contains(r.URL.Path, "echo") {
			echo(w, r)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.URL.Query().Get(name))
	return n
}

func duration(r *http.Request, name string) time.Duration {
	d, _ := time.ParseDuration(r.URL.Query().Get(name))
	return d
}

func random(*http.Request) string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x", b)
}

func hash(r *http.Request) string {
	sum := sha256.New()
	if _, err := io.Copy(sum, r.Body); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (a *app) fill(mib int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var seed [32]byte
	_, _ = rand.Read(seed[:])
	source := mathrand.NewChaCha8(seed)
	for range mib {
		block := make([]byte, 1<<20)
		_, _ = source.Read(block)
		a.filler = append(a.filler, block)
	}
}

func (a *app) touch(mib int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, block := range a.filler[:min(mib, len(a.filler))] {
		for at := 0; at < len(block); at += 4096 {
			block[at]++
		}
	}
}

func (a *app) sum() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	sum := sha256.New()
	for _, block := range a.filler {
		sum.Write(block)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (a *app) tally(r *http.Request) string {
	name := "tally " + r.URL.Query().Get("of")
	a.mu.Lock()
	defer a.mu.Unlock()
	a.runs[name]++
	return fmt.Sprint(a.instance, " ", a.runs[name])
}

func (a *app) listRuns(*http.Request) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	text, _ := json.Marshal(a.runs)
	return string(text)
}

// echo's fields are those of testbed.Echo.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(struct {
		Method, Target, Proto, Host, Body string
		Header, Trailer                   http.Header
	}{r.Method, r.RequestURI, r.Proto, r.Host, string(body), r.Header, r.Trailer})
}
