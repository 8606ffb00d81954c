package rest

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

// reply is an answer with a JSON body.
type reply[T any] struct{ Body T }

// answer makes a reply of a controller call's results.
func answer[T any](body T, err error) (*reply[T], error) {
	if err != nil {
		return nil, err
	}
	return &reply[T]{Body: body}, nil
}

// answerPage never sends null for an empty list.
func answerPage[T any](page api.Page[T], err error) (*reply[api.Page[T]], error) {
	if page.Items == nil {
		page.Items = []T{}
	}
	return answer(page, err)
}

// answerList sends a whole list as one page, so that all lists have one shape.
func answerList[T any](items []T, err error) (*reply[api.Page[T]], error) {
	return answerPage(api.Page[T]{Items: items}, err)
}

// The parameter groups are exported because huma skips an embedded struct that is not.

// Waiting is the wait parameter.
type Waiting struct {
	Wait durationParam `query:"wait" doc:"How long to wait before answering, at most 5m."`
}

// Resolve implements huma.Resolver.
func (w *Waiting) Resolve(huma.Context) []error {
	if w.duration() > api.MaxWait {
		return []error{&huma.ErrorDetail{Location: "query.wait", Message: "must be at most " + api.Duration(api.MaxWait).String()}}
	}
	return nil
}

func (w *Waiting) duration() time.Duration { return time.Duration(w.Wait.Duration) }

// Starting holds the parameters of every request that starts an operation.
type Starting struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"255" doc:"A request that repeats a key gets the first one's operation."`
	Waiting
}

// Paged holds the parameters of a paged list.
type Paged struct {
	Limit  int    `query:"limit" minimum:"1" doc:"The most items to return."`
	Cursor string `query:"cursor" doc:"The next of the page before."`
}

func (p Paged) paging() api.Paging { return api.Paging{Limit: p.Limit, Cursor: p.Cursor} }

type accepted struct {
	Location string `header:"Location" doc:"The path of the operation."`
	Body     api.Operation
}

func (s *Starting) starting() *Starting { return s }

// startRoute adds a route that answers 202 with the operation that start began.
func startRoute[In any, Pointer interface {
	*In
	starting() *Starting
}](s *server, description huma.Operation, start func(context.Context, Pointer) (api.Operation, error)) {
	description.DefaultStatus = http.StatusAccepted
	huma.Register(s.api, description, func(ctx context.Context, in *In) (*accepted, error) {
		op, err := start(ctx, in)
		if err != nil {
			return nil, err
		}
		noteOperation(ctx, op)
		if wait := Pointer(in).starting().duration(); wait > 0 && op.Status == api.OperationRunning {
			// The work has begun, so the caller needs its ID even if the wait fails.
			if later, err := s.controller.Operation(ctx, op.ID, wait); err == nil {
				op = later
			}
		}
		return &accepted{Location: "/v1/operations/" + op.ID, Body: op}, nil
	})
}

// route describes an operation of the API.
func route(method, path, tag, id, summary string) huma.Operation {
	return huma.Operation{
		Method: method, Path: path, Tags: []string{tag}, OperationID: id, Summary: summary,
		MaxBodyBytes: maxBodyBytes, BodyReadTimeout: bodyTimeout,
	}
}

// The limits on a JSON body.
const (
	maxBodyBytes = 1 << 20
	bodyTimeout  = 30 * time.Second
)
