package controller

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
)

// operation is lifecycle work on one sandbox. It has that sandbox to itself from
// operations.beginLocked until it lets go.
type operation struct {
	id      string
	kind    api.OperationKind
	sandbox *sandbox
	// cause says why Rouse began it. It is empty for one that a user asked for.
	cause string
	done  chan struct{}
	// state belongs to the goroutine that does the work, and after done to anyone.
	state api.Operation
}

// save queues the state.
func (op *operation) save() {
	state := op.state
	state.Children = slices.Clone(state.Children)
	op.sandbox.db.Write(history.Changes(state)...)
}

// move takes the sandbox to its next status, with requests held.
func (op *operation) move(to api.Status) error {
	op.sandbox.mu.Lock()
	defer op.sandbox.mu.Unlock()
	return op.moveLocked(to)
}

func (op *operation) moveLocked(to api.Status) error {
	op.sandbox.open = false
	return op.sandbox.moveLocked(to, op.cause)
}

// settle takes the sandbox to a status that lasts and lets go of it, in one step:
// whoever sees that status can start the next operation.
func (op *operation) settle(to api.Status) error {
	op.sandbox.mu.Lock()
	defer op.sandbox.mu.Unlock()
	return op.settleLocked(to)
}

func (op *operation) settleLocked(to api.Status) error {
	defer op.letGoLocked()
	return op.moveLocked(to)
}

// fail settles the sandbox as FAILED, and returns the operation's error.
func (op *operation) fail(err error, code api.Code) error {
	problem := problemOf(err, code)
	op.sandbox.mu.Lock()
	defer op.sandbox.mu.Unlock()
	op.sandbox.failLocked(problem.Detail)
	op.letGoLocked()
	return problem
}

// letGoLocked opens the gate of a sandbox that runs, and frees the reservation of
// one that does not. It may be repeated.
func (op *operation) letGoLocked() {
	sb := op.sandbox
	if sb.op != op {
		return
	}
	if sb.op = nil; sb.run == nil {
		sb.ledger.Release(sb.id)
	}
	sb.openLocked()
}

// operations owns the controller's goroutines.
type operations struct {
	*node
	// ctx outlasts every caller. It ends only once Shutdown has parked all, or run out of time.
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup

	mu   sync.Mutex
	live map[string]*operation
}

func newOperations(n *node) *operations {
	o := &operations{node: n, live: map[string]*operation{}}
	o.ctx, o.cancel = context.WithCancel(context.Background())
	return o
}

func (o *operations) background(do func(context.Context)) { o.group.Go(func() { do(o.ctx) }) }

// beginLocked gives an operation a sandbox that has none. run or end must follow.
func (o *operations) beginLocked(sb *sandbox, kind api.OperationKind, cause string) *operation {
	op := &operation{id: history.NewOperationID(), kind: kind, sandbox: sb, cause: cause, done: make(chan struct{})}
	op.state = api.Operation{ID: op.id, Kind: kind, Status: api.OperationRunning, SandboxID: sb.id, StartedAt: time.Now().UTC()}
	sb.op = op
	op.save()
	o.metrics.inFlight.Inc()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.live[op.id] = op
	return op
}

// run does an operation's work in the background, and ends it.
func (o *operations) run(op *operation, work func(context.Context, *operation) error) {
	o.background(func(ctx context.Context) { o.end(op, work(ctx, op)) })
}

func (o *operations) end(op *operation, err error) {
	op.state.Status, op.state.EndedAt = api.OperationSucceeded, time.Now().UTC()
	if err != nil {
		op.state.Status, op.state.Error = api.OperationFailed, problemOf(err, api.CodeInternal)
	}
	defer op.logEnd()
	op.sandbox.mu.Lock()
	op.save()
	op.letGoLocked()
	op.sandbox.mu.Unlock()
	// Only a wake by request has anything to gain from a late commit.
	if op.cause == "" {
		o.db.Hurry()
	}

	o.metrics.inFlight.Dec()
	o.metrics.operations.WithLabelValues(string(op.kind), string(op.state.Status)).Inc()
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.live, op.id)
	close(op.done)
}

// logEnd is silent, but for debugging, about the parks and wakes that Rouse makes all day by itself.
func (op *operation) logEnd() {
	level, message := slog.LevelInfo, "an operation has succeeded"
	if op.state.Error != nil {
		level, message = slog.LevelWarn, "an operation has failed"
	} else if op.cause != "" && (op.kind == api.OperationPark || op.kind == api.OperationWake) {
		level = slog.LevelDebug
	}
	log, ctx := op.sandbox.log, context.Background()
	if !log.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("operation", op.id), slog.String("kind", string(op.kind)), slog.String("sandbox", op.sandbox.id),
		slog.String("cause", cmp.Or(op.cause, "the API")), slog.Duration("took", op.state.EndedAt.Sub(op.state.StartedAt)),
	}
	if op.state.Error != nil {
		attrs = append(attrs, slog.String("error", op.state.Error.Error()))
	}
	log.LogAttrs(ctx, level, message, attrs...)
}

// await waits for an operation to end, for at most that long.
func (o *operations) await(ctx context.Context, id string, wait time.Duration) {
	o.mu.Lock()
	op := o.live[id]
	o.mu.Unlock()
	if op != nil && wait > 0 {
		select {
		case <-op.done:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// close ends all work, and waits for it.
func (o *operations) close() {
	o.cancel()
	o.group.Wait()
}
