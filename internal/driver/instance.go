package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/internal/durable"
)

// instance implements controller.Instance.
type instance struct {
	driver *Driver
	state  state
	vm     VM
	epoch  atomic.Pointer[epoch]

	// busy is held while the folder is changed: by a park, a capture or the end.
	busy sync.Mutex
	done chan struct{} // closed under busy, with err set
	err  error
}

// epoch is one connection to the guest's agent.
type epoch struct {
	host   *channel.Host
	client *guest.Client
	// leaving is set before we end the epoch ourselves.
	leaving atomic.Bool
}

// run lets a paused guest go on. Its folder is already marked running.
func (d *Driver) run(ctx context.Context, p paused) (*instance, error) {
	i := &instance{driver: d, state: p.state, vm: p.VM, done: make(chan struct{})}
	d.mu.Lock()
	d.running[p.key] = i
	d.mu.Unlock()
	i.connect(p.Clean)
	if err := i.proceed(ctx); err != nil {
		_ = i.Stop()
		return nil, err
	}
	return i, nil
}

func (i *instance) connect(clean bool) {
	host := channel.Connect(i.vm.Pipe(), clean)
	e := &epoch{host: host, client: guest.NewClient(host)}
	i.epoch.Store(e)
	go i.watch(e)
}

// proceed lets the guest run, even for a caller that has given up: a guest that is
// left paused is of no use to anyone.
func (i *instance) proceed(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), StepTime)
	defer cancel()
	return i.vm.Continue(ctx)
}

// watch ends the instance if its guest or VM ends during an epoch.
func (i *instance) watch(e *epoch) {
	var cause error
	select {
	case <-i.vm.Halted():
		cause = i.vm.Cause()
	case <-e.host.Done():
		if e.leaving.Load() {
			return
		}
		// A VM that dies closes the channel before it is seen to be gone, and may yet have a disk to write out.
		wait := time.Second
		if errors.Is(e.host.Err(), io.EOF) {
			wait = StepTime
		}
		select {
		case <-i.vm.Exited():
			cause = i.vm.Cause()
		case <-time.After(wait):
			cause = fmt.Errorf("the guest broke its channel: %w", e.host.Err())
		}
	}
	_ = i.end(cause)
}

// end stops the VM and leaves a synced disk with no memory image.
func (i *instance) end(cause error) error {
	i.busy.Lock()
	defer i.busy.Unlock()
	return i.endLocked(cause)
}

func (i *instance) endLocked(cause error) error {
	if i.ended() {
		return nil
	}
	e := i.epoch.Load()
	e.leaving.Store(true)
	i.vm.Close()
	_ = e.host.Close()
	err := errors.Join(durable.SyncDir(i.state.Disk()), i.state.dropMemory())
	i.finish(cause)
	return err
}

func (i *instance) finish(cause error) {
	i.driver.mu.Lock()
	delete(i.driver.running, i.state.key)
	i.driver.mu.Unlock()
	i.err = cause
	close(i.done)
}

func (i *instance) ended() bool {
	select {
	case <-i.done:
		return true
	default:
		return false
	}
}

func (i *instance) Stop() error           { return i.end(nil) }
func (i *instance) Guest() *guest.Client  { return i.epoch.Load().client }
func (i *instance) Done() <-chan struct{} { return i.done }

func (i *instance) NIC() string { return i.vm.NIC() }

func (i *instance) Err() error {
	if i.ended() {
		return i.err
	}
	return nil
}

func (i *instance) Usage() (controller.Usage, error) { return i.vm.Usage() }
