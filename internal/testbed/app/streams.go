package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// flushing sends each write at once.
type flushing struct{ http.ResponseWriter }

func (w flushing) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}

func mirror(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Trailer", "Sum")
	_, _ = flushing{w}.Write(nil)
	sum := sha256.New()
	_, _ = io.Copy(flushing{w}, io.TeeReader(r.Body, sum))
	w.Header().Set("Sum", fmt.Sprintf("%x", sum.Sum(nil)))
}

func upgrade(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", r.Header.Get("Upgrade"))
	w.WriteHeader(http.StatusSwitchingProtocols)
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = io.Copy(conn, buffered.Reader)
}

func ticks(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = flushing{w}.Write(nil)
	for i := range number(r, "n") {
		time.Sleep(duration(r, "every"))
		if _, err := fmt.Fprintf(flushing{w}, "data: %d\n\n", i); err != nil {
			return
		}
	}
}

func zeros(w http.ResponseWriter, r *http.Request) {
	left := number(r, "n")
	w.Header().Set("Content-Length", strconv.Itoa(left))
	block := make([]byte, min(left, 64<<10))
	for left > 0 {
		n, err := w.Write(block[:min(left, len(block))])
		if err != nil {
			return
		}
		left -= n
	}
}
