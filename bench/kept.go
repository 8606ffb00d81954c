package main

import (
	"context"
	"errors"
	"reflect"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// pair is a sandbox and a plain guest that have started the same workload.
type pair struct {
	id      string
	plain   *plainGuest
	runtime string
}

// startKept is startBoth for rows that leave both guests running. Such rows
// of one workload share a pair, which is parked and saved in between.
func (r *rig) startKept(ctx context.Context, w workload, args ...string) (id string, plain *plainGuest, err error) {
	if err := r.start(ctx, w, args...); err != nil {
		return "", nil, err
	}
	kept := &r.lab.kept
	if kept.runtime == r.wanted && reflect.DeepEqual(kept.plain.workload, w) {
		err = errors.Join(r.done(r.Client.Wake(ctx, kept.id, api.WakeRequest{}, "")), kept.plain.restore(ctx), kept.plain.awaitPort(ctx))
	} else if err = kept.drop(); err == nil {
		if kept.plain, err = r.lab.newPlainGuest(ctx, w, r.runtime); err == nil {
			kept.runtime = r.wanted
			err = r.removeSandboxes(ctx)
		}
		if err == nil {
			kept.id, err = r.launchBeside(ctx, kept.plain)
		}
	}
	if err == nil {
		r.undo = append(r.undo, func() error { return kept.plain.shelve(ctx) })
	}
	return kept.id, kept.plain, err
}

// drop ends the plain guest, and leaves the sandbox to be removed with any others.
func (p *pair) drop() (err error) {
	if p.plain != nil {
		err = p.plain.close()
	}
	*p = pair{}
	return err
}

// serve starts roused on the data folder that rows share.
func (l *lab) serve(ctx context.Context, args []string) (_ *testbed.Server, err error) {
	if l.server == nil {
		l.server, err = testbed.Start(ctx, testbed.Options{Args: args})
		return l.server, err
	}
	l.server.Args = args
	return l.server, l.server.Restart(ctx)
}

// forget deletes what rows have left for one another.
func (l *lab) forget() error {
	err := errors.Join(l.kept.drop(), l.nodes.close())
	if l.server != nil {
		err, l.server = errors.Join(err, l.server.Close()), nil
	}
	return err
}
