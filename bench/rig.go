package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

const imageName = "bench"

// rig is one row's roused, and all else that ends with the row.
type rig struct {
	*testbed.Server
	lab      *lab
	wanted   string // the name of its runtime
	runtime  api.Runtime
	workload workload
	undo     []func() error
	// amend, if a row sets it, turns the result into that row's own unit.
	amend func(*result)
}

// start runs roused, with its defaults but for args, and gives it the workload's image.
func (r *rig) start(ctx context.Context, w workload, args ...string) error {
	img, err := r.lab.image(ctx, w)
	if err != nil {
		return err
	}
	if r.Server, err = testbed.Start(ctx, testbed.Options{Args: append(args, "--runtime", r.wanted)}); err != nil {
		return err
	}
	r.undo = append(r.undo, r.Close)
	info, err := r.Client.Info(ctx)
	r.runtime, r.workload = info.Runtime, w
	return errors.Join(err, succeed(r.Command(ctx, "image", "import", imageName, img.archive)))
}

// startBoth leaves the workload running in a sandbox, and in a plain guest.
func (r *rig) startBoth(ctx context.Context, w workload, args ...string) (id string, plain *plainGuest, err error) {
	if err := r.start(ctx, w, args...); err != nil {
		return "", nil, err
	}
	request := r.request()
	request.WaitPort = w.port
	op, err := r.Await(r.Client.Create(ctx, request, ""))
	if err != nil {
		return "", nil, err
	}
	if plain, err = r.newPlainGuest(ctx); err != nil {
		return "", nil, err
	}
	if err := plain.boot(ctx); err != nil {
		return "", nil, err
	}
	conn, err := plain.guest.Dial(ctx, w.port, testbed.Limit)
	if err != nil {
		return "", nil, err
	}
	return op.SandboxID, plain, conn.Close()
}

func (r *rig) request() api.CreateRequest {
	w := r.workload
	return api.CreateRequest{Settings: api.Settings{
		Image: imageName, Command: w.command, Memory: w.memory, Ports: []api.Port{{Port: w.port}},
	}}
}

// visit is a step that gets a path through the router, with the token.
func (r *rig) visit(ctx context.Context, ref, path string) func() error {
	return func() error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL(ref, r.workload.port)+path, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Rouse-Token", r.Token)
		reply, err := r.Do(request)
		if err == nil && reply.Status != http.StatusOK {
			err = fmt.Errorf("status %d: %s", reply.Status, reply.Body)
		}
		return err
	}
}

// done waits for an operation to succeed.
func (r *rig) done(op api.Operation, err error) error {
	_, err = r.Await(op, err)
	return err
}

func (r *rig) close() (err error) {
	for _, undo := range slices.Backward(r.undo) {
		err = errors.Join(err, undo())
	}
	return err
}
