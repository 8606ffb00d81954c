package rest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/grant"
)

// maxRecorded bounds each text of a caller's that is recorded.
const maxRecorded = 512

var (
	requestIDPattern = regexp.MustCompile(`^rq[0-9a-f]{16}$`)
	// tokenPattern matches the secrets that Rouse makes, should one be typed in place of a name.
	tokenPattern = regexp.MustCompile(`rouse_[a-z2-7]{26}|\b([a-z2-7]{26}|[0-9a-f]{40})\b`)
)

// action is what a route does, as the audit trail has it.
type action struct {
	name string
	// audited is false for a route that only reads Rouse's own records. Of those, only refusals are recorded.
	audited bool
}

// noteAction sees every operation as it is added.
func (s *server) noteAction(_ *huma.OpenAPI, op *huma.Operation) {
	reachesData := op.Responses["101"] != nil || slices.Contains(op.Tags, filesTag) || op.OperationID == "exportSnapshot"
	s.actions[op.Method+" "+op.Path] = action{op.OperationID, op.Method != http.MethodGet || reachesData}
}

// exchange is one request, as the log and the audit trail see it. They get no body, header
// or query, but for the path of a file, so they cannot hold a secret's value or a command.
type exchange struct {
	watchedWriter
	server  *server
	entry   api.AuditEntry
	pattern string
	audited bool
	began   time.Time
}

type exchangeKey struct{}

// exchangeOf returns the exchange that ctx belongs to. Only its handler's goroutine may change it.
func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// begin returns the writer for a request's answer. caller is nil if secret is no valid token.
func (s *server) begin(w http.ResponseWriter, r *http.Request, caller *grant.Grant, secret string) *exchange {
	_, pattern := s.mux.Handler(r)
	does := s.actions[pattern]
	x := &exchange{server: s, audited: does.audited, began: time.Now()}
	x.watchedWriter = watchedWriter{ResponseWriter: w, onBegin: x.conclude}
	_, x.pattern, _ = strings.Cut(pattern, " ")
	x.entry = api.AuditEntry{RequestID: RequestID(r), Action: cmp.Or(does.name, "unknown"), Method: recordable(r.Method, secret)}
	x.entry.From, _, _ = net.SplitHostPort(r.RemoteAddr)
	w.Header().Set(api.RequestIDHeader, x.entry.RequestID)

	if s.controller != nil {
		x.entry.SandboxID = s.sandboxIn(r)
	}
	if caller == nil {
		return x
	}
	x.entry.TokenID, x.entry.TokenName, x.entry.Path = caller.ID, caller.Name, recordable(r.URL.Path, secret)
	if strings.HasPrefix(x.pattern, filesPath) {
		x.entry.Object = recordable(r.URL.Query().Get("path"), secret)
	}
	if x.audited && s.controller != nil {
		s.controller.Trail().Record(&x.entry)
	}
	return x
}

// sandboxIn returns the ID of the sandbox that a request's path is about, if there is one.
func (s *server) sandboxIn(r *http.Request) string {
	kind, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), "/")
	switch ref, _, _ := strings.Cut(rest, "/"); kind {
	case "sandboxes":
		route, _ := s.controller.Route(ref)
		return route.ID
	case "snapshots":
		snapshot, _ := s.controller.GetSnapshot(r.Context(), ref)
		return snapshot.SandboxID
	}
	return ""
}

// RequestID returns a new ID for a request, or keeps one that a router in front has given.
func RequestID(r *http.Request) string {
	if given := r.Header.Get(api.RequestIDHeader); requestIDPattern.MatchString(given) {
		return given
	}
	return fmt.Sprintf("rq%016x", rand.Uint64())
}

func recordable(text, secret string) string {
	if secret != "" {
		text = strings.ReplaceAll(text, secret, "REDACTED")
	}
	// What is cut in two is not recognised, so the cut comes last.
	text = tokenPattern.ReplaceAllString(text[:min(len(text), 2*maxRecorded)], "REDACTED")
	return strings.Clone(text[:min(len(text), maxRecorded)])
}

// noteOperation joins a request to the operation that it started.
func noteOperation(ctx context.Context, op api.Operation) {
	entry := &exchangeOf(ctx).entry
	entry.OperationID, entry.SandboxID = op.ID, op.SandboxID
}

// conclude is called as the answer begins, so a stream is recorded when it opens.
func (x *exchange) conclude(status int) {
	e, s := &x.entry, x.server
	e.Status = status
	if e.TokenID == "" || status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusNotFound {
		e.Path, e.Object = x.pattern, ""
	}
	level := slog.LevelDebug
	if x.audited || status == http.StatusUnauthorized || status == http.StatusForbidden {
		if s.controller == nil || s.controller.Trail().Record(e) {
			level = slog.LevelInfo
		}
	}
	if !s.log.Enabled(context.Background(), level) {
		return
	}
	attrs := slices.DeleteFunc([]slog.Attr{
		slog.String("request", e.RequestID), slog.String("action", e.Action), slog.String("path", e.Path),
		slog.String("token", e.TokenID), slog.String("from", e.From), slog.Int("status", status), slog.String("code", string(e.Code)),
		slog.String("sandbox", e.SandboxID), slog.String("operation", e.OperationID), slog.Duration("took", time.Since(x.began)),
	}, func(a slog.Attr) bool { return a.Value.Equal(slog.StringValue("")) })
	s.log.LogAttrs(context.Background(), level, "API request", attrs...)
}

// end records an answer that its handler left for net/http to send.
func (x *exchange) end() { x.begins(http.StatusOK) }
