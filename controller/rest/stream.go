package rest

import (
	"bufio"
	"net"
	"net/http"
	"reflect"
	"regexp"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

// stream adds a route that reads and writes for itself: an upload, a download or
// a WebSocket. op documents it; its path parameters and its errors are filled in.
// An error before the answer has begun becomes a problem. A later one cuts the
// connection, so that the caller cannot take a part for the whole.
func (s *server) stream(op huma.Operation, handle func(http.ResponseWriter, *http.Request) error) {
	s.document(op)
	s.mux.HandleFunc(op.Method+" "+op.Path, func(w http.ResponseWriter, r *http.Request) {
		answer := &watchedWriter{ResponseWriter: w}
		err := handle(answer, r)
		switch {
		case err == nil:
		case !answer.begun:
			s.refuseStream(w, r, err)
		default:
			if r.Context().Err() == nil {
				entry := &exchangeOf(r.Context()).entry
				s.log.Warn("API stream ended early", "request", entry.RequestID, "action", entry.Action, "error", err)
			}
			panic(http.ErrAbortHandler)
		}
	})
}

func (s *server) document(op huma.Operation) {
	for _, match := range pathParameter.FindAllStringSubmatch(op.Path, -1) {
		op.Parameters = append(op.Parameters, &huma.Param{
			Name: match[1], In: "path", Required: true, Schema: &huma.Schema{Type: huma.TypeString},
		})
	}
	if op.Responses == nil {
		op.Responses = map[string]*huma.Response{}
	}
	op.Responses["default"] = &huma.Response{Description: "Error", Content: content[api.Error](s, problemType)}
	s.api.OpenAPI().AddOperation(&op)
}

// content documents a body of type T.
func content[T any](s *server, mediaType string) map[string]*huma.MediaType {
	schema := s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
	return map[string]*huma.MediaType{mediaType: {Schema: schema}}
}

// binaryContent documents a body of raw bytes.
func binaryContent(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

// writeJSON answers a stream route with one object.
func writeJSON[T any](w http.ResponseWriter, body T) error {
	w.Header().Set("Content-Type", "application/json")
	return huma.DefaultJSONFormat.Marshal(w, body)
}

// watchedWriter notes whether the answer has begun.
type watchedWriter struct {
	http.ResponseWriter
	begun bool
	// onBegin, if not nil, is told the status before it is sent.
	onBegin func(status int)
}

func (w *watchedWriter) begins(status int) {
	if !w.begun && w.onBegin != nil {
		w.onBegin(status)
	}
	w.begun = true
}

func (w *watchedWriter) WriteHeader(status int) {
	w.begins(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	w.begins(http.StatusOK)
	return w.ResponseWriter.Write(data)
}

func (w *watchedWriter) FlushError() error {
	w.begins(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.begins(http.StatusSwitchingProtocols)
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
