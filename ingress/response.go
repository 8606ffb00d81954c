package ingress

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
)

const bufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// copyHeader adds the answer's end-to-end fields to those that are already set.
func (r *request) copyHeader(to, from http.Header) {
	for name, values := range from {
		switch {
		case name == WakeHeader && !r.relayed || name == RelayHeader || hopByHop(name, from["Connection"]):
		case to[name] == nil:
			to[name] = values
		default:
			to[name] = slices.Concat(to[name], values)
		}
	}
}

// sendInterim passes on a 1xx response, whose fields are no part of the final one.
func sendInterim(w http.ResponseWriter, r *request, status int, fields http.Header) {
	header := w.Header()
	final := maps.Clone(header)
	clear(header)
	r.copyHeader(header, fields)
	w.WriteHeader(status)
	clear(header)
	maps.Copy(header, final)
}

// sendHead passes on the status and header of the final response.
func sendHead(w http.ResponseWriter, r *request, response *http.Response) {
	header := w.Header()
	r.copyHeader(header, response.Header)
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // or net/http would guess one
	}
	for name := range response.Trailer {
		header.Add("Trailer", name)
	}
	w.WriteHeader(response.StatusCode)
}

// sendBody passes on the body and trailer. beforeRead is the chance to flush.
func sendBody(w http.ResponseWriter, r *request, response *http.Response, beforeRead func()) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		beforeRead()
		n, readErr := response.Body.Read(buffer[:])
		// One more write would give a caller that was cut off a new deadline.
		if r.Context().Err() != nil {
			return errCut
		}
		if n > 0 {
			if _, err := w.Write(buffer[:n]); err != nil {
				return errCut
			}
		}
		if errors.Is(readErr, io.EOF) {
			break
		}
		if readErr != nil {
			flush(w)
			return errCut
		}
	}
	if len(response.Trailer) > 0 {
		// Unless it is flushed, net/http gives a short body a length, and so no trailer.
		flush(w)
	}
	for name, values := range response.Trailer {
		// Already sent as a header field, it would be repeated as a trailer.
		delete(w.Header(), name)
		w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

// flush leaves a failure for the next write, or the request's context, to report.
func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }
