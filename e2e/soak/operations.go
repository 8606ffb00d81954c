package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// operator does one thing after another to one sandbox.
type operator struct {
	*run
	box    string
	random *rand.Rand
	// The number in the guest's file is at least synced, and at most written.
	synced, written int
}

func (r *run) operate(ctx context.Context, box string, random *rand.Rand) {
	o := &operator{run: r, box: box, random: random}
	for o.pause(time.Duration(random.IntN(1600)) * time.Millisecond) {
		switch dice := random.IntN(100); {
		case dice < 50:
			o.park(ctx, false)
		case dice < 52:
			end := o.begin(outage{box: box, reboot: true})
			o.park(ctx, true)
			end(0)
		case dice < 60:
			o.wake(ctx)
		case dice < 66:
			o.fork(ctx)
		case dice < 75:
			o.write(ctx)
		default:
			start := time.Now()
			_, err := o.Client.SetNetwork(ctx, box, api.NetworkPolicy{AllowOutDomains: []string{fmt.Sprintf("host%d.example.com", dice)}})
			o.done("policy writes", box, start, err)
		}
	}
	o.write(ctx)
}

// await sees an operation to its end. While roused is away it asks again, with the same key.
func (o *operator) await(ctx context.Context, what string, call func(key string) (api.Operation, error)) (op api.Operation, succeeded bool) {
	start, key := time.Now(), fmt.Sprint(o.box, o.random.Uint64())
	err := testbed.Poll(ctx, func() (done bool, err error) {
		asked := time.Now()
		op, err = o.Await(call(key))
		if err != nil && op.Error == nil && o.met("", asked, func(o *outage) bool { return o.failsWork }) {
			return false, nil
		}
		return true, err
	})
	return op, o.done(what, o.box, start, err)
}

func (o *operator) wake(ctx context.Context) bool {
	_, woke := o.await(ctx, "calls to wake", func(key string) (api.Operation, error) { return o.Client.Wake(ctx, o.box, api.WakeRequest{}, key) })
	return woke
}

// revive wakes a sandbox that a kill has failed, since it takes no other operation.
func (o *operator) revive(ctx context.Context) bool {
	box, err := o.Client.Get(ctx, o.box)
	return err == nil && (box.Status != api.StatusFailed || o.wake(ctx))
}

func (o *operator) park(ctx context.Context, noMemory bool) {
	if o.revive(ctx) {
		o.await(ctx, "calls to park", func(key string) (api.Operation, error) {
			return o.Client.Park(ctx, o.box, api.ParkRequest{NoMemory: noMemory}, key)
		})
	}
}

func (o *operator) fork(ctx context.Context) {
	if !o.revive(ctx) {
		return
	}
	op, forked := o.await(ctx, "forks", func(key string) (api.Operation, error) { return o.Client.Fork(ctx, o.box, api.ForkRequest{}, key) })
	for _, child := range op.Children {
		if start := time.Now(); forked {
			name, err := o.post(ctx, child.SandboxID, "/hostname")
			if o.done("requests", child.SandboxID, start, err) && name != child.SandboxID {
				o.check(fmt.Errorf("%s has answered for %s", name, child.SandboxID))
			}
		}
		o.await(ctx, "removals", func(key string) (api.Operation, error) { return o.Client.Remove(ctx, child.SandboxID, key) })
	}
}

// write checks that the last synced write is there, and makes another.
func (o *operator) write(ctx context.Context) {
	start := time.Now()
	o.written++
	result, err := o.Client.Exec(ctx, o.box, api.ExecRequest{Program: api.Program{
		Command: []string{"sh", "-ec", "touch /root/record; tail -n 1 /root/record; echo $0 >> /root/record; sync", strconv.Itoa(o.written)},
	}})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("%+v", result)
	}
	if !o.done("synced writes", o.box, start, err) {
		return
	}
	if found, _ := strconv.Atoi(strings.TrimSpace(result.Stdout)); found < o.synced || found >= o.written {
		o.check(fmt.Errorf("%s has the write %q, and had synced %d", o.box, result.Stdout, o.synced))
	}
	o.synced = o.written
}
