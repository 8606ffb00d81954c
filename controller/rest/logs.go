package rest

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

func (s *server) registerLogs() {
	for _, op := range []huma.Operation{
		route(http.MethodGet, "/v1/sandboxes/{sb}/logs", processTag, "getLogs", "Read the main command's output, without a wake"),
		route(http.MethodGet, processPath+"/logs", processTag, "getProcessLogs", "Read a process's output, without a wake"),
	} {
		op.Parameters = []*huma.Param{
			{Name: "tail", In: "query", Description: "Only this many last lines.", Schema: &huma.Schema{Type: huma.TypeInteger}},
			{Name: "follow", In: "query", Description: "Go on with new output.", Schema: &huma.Schema{Type: huma.TypeBoolean}},
		}
		op.Responses = map[string]*huma.Response{"200": {Description: "stdout and stderr, as written", Content: binaryContent("text/plain")}}
		s.stream(needs(op, api.CapabilityExec, api.CapabilityRead), s.logs)
	}
}

func (s *server) logs(w http.ResponseWriter, r *http.Request) error {
	options, err := logOptions(r.URL.Query())
	if err != nil {
		return err
	}
	key, err := s.freshJournal(r.Context(), r.PathValue("sb"))
	if err != nil {
		return err
	}
	id := cmp.Or(r.PathValue("id"), api.MainProcess)
	if id != api.MainProcess {
		if _, err := s.controller.Journal().Process(key, id); err != nil {
			return err
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !options.Follow {
		return s.controller.Journal().CopyLog(r.Context(), w, key, id, options)
	}
	if err := http.NewResponseController(w).Flush(); err != nil {
		return err
	}
	return s.controller.Journal().CopyLog(r.Context(), flushingWriter{w}, key, id, options)
}

func logOptions(query url.Values) (options api.LogOptions, err error) {
	for name := range query {
		switch value := query.Get(name); name {
		case "tail":
			if options.Tail, err = strconv.Atoi(value); err != nil || options.Tail < 0 {
				return options, api.Invalid("tail", "must be a number of lines, or 0 for all")
			}
		case "follow":
			if options.Follow, err = strconv.ParseBool(cmp.Or(value, "true")); err != nil {
				return options, api.Invalid("follow", "must be true or false")
			}
		default:
			return options, api.Errorf(api.CodeInvalid, "unknown query parameter %.64q: there are tail and follow", name)
		}
	}
	return options, nil
}

type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}
