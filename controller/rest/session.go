package rest

import (
	"context"
	"net/http"
	"strings"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

const sessionDescription = `A WebSocket. Text messages are JSON: the server sends started, an ack for each input ` +
	`message, and last exit or error; the client may send eof, signal and resize. A binary message from the client is ` +
	`input, at most 64 KiB; with at most 16 awaiting their ack, signals always get through. One from the server is ` +
	`output, after a byte that is 1 for stdout and 2 for stderr.`

func (s *server) sessionRoute(path, id, summary string) huma.Operation {
	op := needs(route(http.MethodGet, path, processTag, id, summary), api.CapabilityExec)
	op.Description = sessionDescription
	op.Responses = map[string]*huma.Response{
		"101": {Description: "Switching Protocols", Content: content[api.SessionMessage](s, "application/json")},
	}
	return op
}

// sessionStream adds a WebSocket route, whose last message is the result of run.
func (s *server) sessionStream(op huma.Operation, run func(context.Context, *http.Request, *socket) (api.Exit, error)) {
	s.stream(op, func(w http.ResponseWriter, r *http.Request) error {
		if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
			return api.Invalid("Upgrade", "must be websocket")
		}
		if _, _, err := s.controller.Peek(r.PathValue("sb")); err != nil {
			return err
		}
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return nil // Accept has answered.
		}
		peer := newSocket(conn)
		defer peer.close()
		exit, err := run(r.Context(), r, peer)
		if err != nil {
			peer.finish(api.SessionMessage{Type: api.SessionError, Error: s.public(r, err)})
		} else {
			peer.finish(api.SessionMessage{Type: api.SessionExit, Exit: &exit})
		}
		return nil
	})
}

// holdWhileRunning releases a lease when its guest has gone, or release is called.
// A client that has stopped reading must not keep the sandbox's next run awake.
func holdWhileRunning(lease *controller.Lease) (release func()) {
	released := make(chan struct{})
	go func() {
		select {
		case <-lease.Guest().Done():
		case <-released:
		}
		lease.Release()
	}()
	return func() { close(released) }
}
