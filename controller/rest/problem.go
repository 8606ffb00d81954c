package rest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"

	"github.com/rouse-vm/rouse/api"
)

const problemType = "application/problem+json"

// These variables are the only way to choose the statuses and type of huma's errors.
func init() {
	huma.NewError = humaError
	huma.NewErrorWithContext = func(ctx huma.Context, status int, message string, causes ...error) huma.StatusError {
		if ended := blame(ctx.Context(), nil); ended != nil {
			return problemFor(ended)
		}
		return humaError(status, message, causes...)
	}
}

// blame returns err, unless the caller's token has ended: then whatever went wrong came of that.
func blame(ctx context.Context, err error) error {
	if ended, ok := errors.AsType[*api.Error](context.Cause(ctx)); ok {
		return ended
	}
	return err
}

// problem is an error on its way to the caller.
type problem struct {
	body *api.Error
	// hidden is the cause of an internal error. Only the log gets it.
	hidden error
}

func (p *problem) Error() string           { return p.body.Error() }
func (p *problem) GetStatus() int          { return p.body.Code.HTTPStatus() }
func (*problem) ContentType(string) string { return problemType }

// problemFor is the one place where an error gets its status.
func problemFor(err error) *problem {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return &problem{body: known}
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &problem{body: api.Errorf(api.CodeTooLarge, "the request body is over %s", api.Size(tooLarge.Limit))}
	}
	switch {
	case errors.Is(err, context.Canceled):
		return &problem{body: api.Errorf(api.CodeUnavailable, "the request was cancelled, or the server is stopping")}
	case errors.Is(err, context.DeadlineExceeded):
		return &problem{body: api.Errorf(api.CodeTimeout, "the request took too long"), hidden: err}
	default:
		return &problem{body: api.Errorf(api.CodeInternal, "an internal error occurred: the server's log has its cause"), hidden: err}
	}
}

// humaError gets both the errors of handlers and huma's own refusals.
func humaError(status int, message string, causes ...error) huma.StatusError {
	switch status {
	case http.StatusInternalServerError:
		return problemFor(errors.Join(causes...))
	case http.StatusRequestEntityTooLarge:
		return problemFor(&http.MaxBytesError{Limit: limitIn(message)})
	case http.StatusUnsupportedMediaType:
		return &problem{body: api.Invalid("Content-Type", "expected application/json")}
	}
	if detail, ok := errors.AsType[*huma.ErrorDetail](errors.Join(causes...)); ok {
		return &problem{body: invalidField(detail)}
	}
	return &problem{body: api.Errorf(api.CodeInvalid, "%s", message)}
}

// limitIn reads the limit from huma's message about a body that is too large.
func limitIn(message string) int64 {
	limit := int64(maxBodyBytes)
	_, _ = fmt.Sscanf(message, "request body is too large limit=%d", &limit)
	return limit
}

// invalidField never uses detail.Value, which can be a secret or a whole body that holds one.
func invalidField(detail *huma.ErrorDetail) *api.Error {
	_, field, _ := strings.Cut(detail.Location, ".")
	message := strings.TrimPrefix(detail.Message, "invalid value: ")
	if inner, text, ok := parseFieldError(message); ok {
		field, message = inner, text
	}
	if rest, ok := strings.CutPrefix(message, "expected required property "); ok {
		missing, _, _ := strings.Cut(rest, " ")
		field, message = joinField(field, missing), "is required"
	}
	if message == validation.MsgUnexpectedProperty {
		message = "is not a known field: /openapi.json lists them"
	}
	if strings.Contains(field, "port") && strings.HasPrefix(message, "expected number ") {
		message = "expected a port from 1 to 65535"
	}
	if field == "" {
		return api.Errorf(api.CodeInvalid, "request body: %s", message)
	}
	return api.Invalid(field, "%s", message)
}

// disclose logs what p hides and returns what the caller may see.
func (s *server) disclose(ctx context.Context, p *problem, setHeader func(name, value string)) *api.Error {
	entry := &exchangeOf(ctx).entry
	if entry.Status == 0 {
		entry.Code = p.body.Code
	}
	if p.hidden != nil {
		s.log.Error("API request failed", "request", entry.RequestID, "action", entry.Action, "error", p.hidden)
		p.body.Detail += " (request " + entry.RequestID + ")"
	}
	if p.GetStatus() == http.StatusServiceUnavailable {
		setHeader("Retry-After", "1")
	}
	return p.body
}

// transformProblem sees each body that huma is about to write.
func (s *server) transformProblem(ctx huma.Context, _ string, body any) (any, error) {
	if p, ok := body.(*problem); ok {
		return s.disclose(ctx.Context(), p, ctx.SetHeader), nil
	}
	return body, nil
}

// public is err as the caller of r may see it, for sending inside an open stream.
// It logs an internal error.
func (s *server) public(r *http.Request, err error) *api.Error {
	return s.disclose(r.Context(), problemFor(blame(r.Context(), err)), func(string, string) {})
}

// fail answers with a problem, outside huma.
func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := problemFor(blame(r.Context(), err))
	body := s.disclose(r.Context(), p, w.Header().Set)
	data, _ := json.Marshal(body)
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(p.GetStatus())
	_, _ = w.Write(append(data, '\n'))
}
