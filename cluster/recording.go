package cluster

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"

	"github.com/rouse-vm/rouse/api"
)

// Recording is an answer that is kept, to be looked at before the caller gets it.
type Recording struct {
	Status int
	Fields http.Header
	Body   bytes.Buffer
}

// NewRecording returns an http.ResponseWriter.
func NewRecording() *Recording { return &Recording{Status: http.StatusOK, Fields: http.Header{}} }

// Header implements http.ResponseWriter.
func (r *Recording) Header() http.Header { return r.Fields }

// WriteHeader implements http.ResponseWriter.
func (r *Recording) WriteHeader(status int) { r.Status = status }

func (r *Recording) Write(p []byte) (int, error) { return r.Body.Write(p) }

// OK reports whether the request was accepted.
func (r *Recording) OK() bool { return r.Status < http.StatusMultipleChoices }

// Problem returns the refusal, or nil.
func (r *Recording) Problem() *api.Error {
	if r.OK() {
		return nil
	}
	problem := api.Errorf(api.CodeInternal, "a node answered with status %d", r.Status)
	_ = json.Unmarshal(r.Body.Bytes(), problem)
	return problem
}

// Replay gives the answer to a caller.
func (r *Recording) Replay(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.Fields)
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body.Bytes())
}

// WriteJSON answers with a value, as the REST API does.
func WriteJSON[T any](w http.ResponseWriter, value T) {
	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(value)
}
