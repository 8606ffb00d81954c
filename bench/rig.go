package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// rig is one row's roused, and all else that ends with the row.
type rig struct {
	*testbed.Server
	lab      *lab
	wanted   string // the name of its runtime
	runtime  api.Runtime
	workload workload
	undo     []func() error
	// extraFlags are for each roused of the row.
	extraFlags []string
	// amend, if a row sets it, adds to the result or turns it into that row's own unit.
	amend func(*result)
}

// start runs a new roused, with its defaults but for args, and gives it the workload's
// image. Rows share a data folder, for the images and templates in it.
func (r *rig) start(ctx context.Context, w workload, args ...string) (err error) {
	if r.Server, err = r.lab.serve(ctx, r.flags(args)); err != nil {
		return err
	}
	r.undo = append(r.undo, func() error { return errors.Join(r.removeSandboxes(ctx), r.Stop()) })
	return r.equip(ctx, w)
}

func (r *rig) flags(args []string) []string {
	return slices.Concat(args, r.extraFlags, []string{"--runtime", r.wanted, "--accelerator", r.lab.accelerator})
}

// equip gives the rig's roused the workload's image, unless it has it.
func (r *rig) equip(ctx context.Context, w workload) error {
	img, imageErr := r.lab.image(ctx, w)
	info, infoErr := r.Client.Info(ctx)
	images, err := r.Client.Images(ctx)
	r.runtime, r.workload = info.Runtime, w
	r.watch(r.Client)
	if r.runtime.Name == ignite.Name {
		// One probe is enough.
		r.lab.accelerator = r.runtime.Accelerator
	}
	if err := errors.Join(imageErr, infoErr, err); err != nil || slices.ContainsFunc(images, func(i api.Image) bool { return i.Name == w.imageName() }) {
		return err
	}
	return succeed(r.Command(ctx, "image", "import", w.imageName(), img.archive))
}

// removeSandboxes spares the one that is kept for the next row.
func (r *rig) removeSandboxes(ctx context.Context) error {
	var ids []string
	for sandbox, err := range r.Client.AllSandboxes(ctx, api.SandboxFilter{}) {
		if err != nil {
			return err
		}
		if sandbox.ID != r.lab.kept.id {
			ids = append(ids, sandbox.ID)
		}
	}
	return each(ids, func(id string) error { return r.done(r.Client.Remove(ctx, id, "")) })
}

// startBoth leaves the workload running in a sandbox, and in a plain guest.
func (r *rig) startBoth(ctx context.Context, w workload, args ...string) (id string, plain *plainGuest, err error) {
	if err := r.start(ctx, w, args...); err != nil {
		return "", nil, err
	}
	if plain, err = r.newPlainGuest(ctx); err != nil {
		return "", nil, err
	}
	id, err = r.launchBeside(ctx, plain)
	return id, plain, err
}

// startWithoutBoot is startBoth with the plain guest left off.
func (r *rig) startWithoutBoot(ctx context.Context, w workload) (id string, plain *plainGuest, err error) {
	if err := r.start(ctx, w); err != nil {
		return "", nil, err
	}
	id, launchErr := r.launch(ctx)
	plain, err = r.newPlainGuest(ctx)
	return id, plain, errors.Join(launchErr, err)
}

// launchBeside starts a sandbox and a plain guest at once, and waits until both listen.
func (r *rig) launchBeside(ctx context.Context, plain *plainGuest) (id string, err error) {
	booted := make(chan error)
	go func() { booted <- plain.launch(ctx) }()
	id, err = r.launch(ctx)
	return id, errors.Join(err, <-booted)
}

// launch creates a sandbox, and waits until it listens.
func (r *rig) launch(ctx context.Context) (id string, err error) {
	request := r.request()
	request.WaitPort = r.workload.port
	op, err := r.Await(r.Client.Create(ctx, request, ""))
	return op.SandboxID, err
}

func (r *rig) request() api.CreateRequest {
	w := r.workload
	return api.CreateRequest{Settings: api.Settings{
		Image: w.imageName(), Command: w.command, CPUs: w.cpus, Memory: w.memory, Ports: []api.Port{{Port: w.port}},
	}}
}

// get asks the router for a path, with the token.
func (r *rig) get(ctx context.Context, ref, path string) (reply testbed.Reply, firstByte time.Time, err error) {
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { firstByte = time.Now() }})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL(ref, r.workload.port)+path, nil)
	if err == nil {
		request.Header.Set("Rouse-Token", r.Token)
		reply, err = r.Do(request)
	}
	return reply, firstByte, err
}

// fetch is a get that must succeed.
func (r *rig) fetch(ctx context.Context, ref, path string) fetch {
	return func() (time.Time, error) {
		reply, firstByte, err := r.get(ctx, ref, path)
		if err == nil && reply.Status != http.StatusOK {
			err = fmt.Errorf("status %d: %s", reply.Status, reply.Body)
		}
		return firstByte, err
	}
}

// visit is a fetch as a step.
func (r *rig) visit(ctx context.Context, ref, path string) func() error {
	return r.fetch(ctx, ref, path).step
}

// done waits for an operation to succeed.
func (r *rig) done(op api.Operation, err error) error {
	_, err = r.Await(op, err)
	return err
}

func (r *rig) park(ctx context.Context, ref string) error {
	return r.done(r.Client.Park(ctx, ref, api.ParkRequest{}, ""))
}

// close leaves nothing running. After a failure it leaves nothing for the next row either.
func (r *rig) close(failed bool) (err error) {
	for _, undo := range slices.Backward(r.undo) {
		err = errors.Join(err, undo())
	}
	if failed || err != nil {
		err = errors.Join(err, r.lab.forget())
	}
	return err
}
