package controller_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/guesttest"
)

// stepTime is how long each step of the fake takes, so that others can come between two.
const stepTime = 10 * time.Millisecond

var errInjected = errors.New("injected fault")

// fakeDriver keeps states in memory, and fails the test when it is used against
// the Driver's contract.
type fakeDriver struct {
	t *testing.T

	mu     sync.Mutex
	states map[controller.Key]*fakeState
	// steps are the calls to the driver and its guests, in order.
	steps []string
	// fault, if not nil, says whether a step fails.
	fault func(step string) error
	boots uint64
}

type fakeState struct {
	files    map[string]string
	memory   *fakeMemory // the image, or the running guest's
	damaged  bool
	instance *fakeInstance
}

func (s *fakeState) clone(withMemory bool) *fakeState {
	clone := &fakeState{files: maps.Clone(s.files)}
	if withMemory && s.memory != nil {
		memory := *s.memory
		memory.processes = maps.Clone(memory.processes)
		clone.memory = &memory
	}
	return clone
}

// step lets time pass, and then calls do under the lock unless a fault is injected.
func (d *fakeDriver) step(name string, do func() error) error {
	time.Sleep(stepTime)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.steps = append(d.steps, name)
	if d.fault != nil {
		if err := d.fault(name); err != nil {
			return err
		}
	}
	return do()
}

func (d *fakeDriver) misuse(format string, args ...any) error {
	d.t.Errorf(format, args...)
	return fmt.Errorf(format, args...)
}

func (d *fakeDriver) locked(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

// failAt makes the named steps fail, and no others.
func (d *fakeDriver) failAt(err error, names ...string) {
	d.locked(func() {
		d.fault = func(step string) error {
			if slices.Contains(names, step) {
				return err
			}
			return nil
		}
	})
}

// takeSteps returns the steps since the last call.
func (d *fakeDriver) takeSteps() (steps []string) {
	d.locked(func() { steps, d.steps = d.steps, nil })
	return steps
}

func (d *fakeDriver) stopped(key controller.Key) (*fakeState, error) {
	switch state := d.states[key]; {
	case state == nil:
		return nil, fs.ErrNotExist
	case state.instance != nil:
		return nil, d.misuse("%s is running", key)
	default:
		return state, nil
	}
}

func (d *fakeDriver) put(key controller.Key, state *fakeState) error {
	if d.states[key] != nil {
		return d.misuse("%s is made twice", key)
	}
	d.states[key] = state
	return nil
}

func (*fakeDriver) Runtime() api.Runtime { return api.Runtime{Name: "fake"} }
func (*fakeDriver) MakeRoom(api.Size)    {}
func (*fakeDriver) Close() error         { return nil }

func (d *fakeDriver) Create(_ context.Context, key controller.Key, _ string) error {
	return d.step("Create", func() error { return d.put(key, &fakeState{files: map[string]string{}}) })
}

func (d *fakeDriver) Start(_ context.Context, machine controller.Machine) (instance controller.Instance, started controller.Started, err error) {
	err = d.step("Start", func() error {
		state, err := d.stopped(machine.Key)
		if err != nil {
			return err
		}
		if started.Depth = api.DepthMemory; state.damaged {
			state.memory, state.damaged, started.ColdReason = nil, false, "the image is truncated"
		}
		if state.memory == nil {
			d.boots++
			state.memory, started.Depth = &fakeMemory{machine: machine, boot: d.boots, frozen: true}, api.DepthCold
		}
		if was := state.memory.machine; was.ImageDigest != machine.ImageDigest || was.Memory != machine.Memory {
			return d.misuse("memory of %+v is resumed as %+v", was, machine)
		}
		instance = d.run(state)
		return nil
	})
	return instance, started, err
}

func (d *fakeDriver) Copy(_ context.Context, from, to controller.Key, withMemory bool) error {
	return d.step("Copy", func() error {
		source, err := d.stopped(from)
		if err != nil {
			return err
		}
		return d.copy(source, to, withMemory)
	})
}

func (d *fakeDriver) copy(source *fakeState, to controller.Key, withMemory bool) error {
	if withMemory && source.memory != nil && len(source.memory.secrets) > 0 {
		return d.misuse("memory with secrets is copied to %s", to)
	}
	return d.put(to, source.clone(withMemory))
}

func (d *fakeDriver) DropMemory(key controller.Key) error {
	return d.step("DropMemory", func() error {
		state, err := d.stopped(key)
		if err == nil {
			state.memory = nil
		}
		return err
	})
}

func (d *fakeDriver) Remove(key controller.Key) error {
	return d.step("Remove", func() error {
		if state := d.states[key]; state != nil && state.instance != nil {
			state.instance.end(nil)
		}
		delete(d.states, key)
		return nil
	})
}

func (d *fakeDriver) Stat(key controller.Key) (controller.Stored, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	state := d.states[key]
	if state == nil {
		return controller.Stored{}, fs.ErrNotExist
	}
	return controller.Stored{HasMemory: state.instance == nil && state.memory != nil, DiskUsed: api.MiB}, nil
}

func (d *fakeDriver) Recover(context.Context) (all []controller.Recovered, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, state := range d.states {
		found := controller.Recovered{Key: key, HasMemory: state.instance == nil && state.memory != nil}
		if state.instance != nil {
			found.Instance = state.instance
		}
		all = append(all, found)
	}
	return all, nil
}

// survivor is what the next process would find if this one died now.
func (d *fakeDriver) survivor(vmsSurvive bool) *fakeDriver {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := &fakeDriver{t: d.t, states: map[controller.Key]*fakeState{}, boots: d.boots}
	for key, state := range d.states {
		next.states[key] = state.clone(state.instance == nil || vmsSurvive)
		if state.instance != nil && vmsSurvive {
			next.run(next.states[key])
		}
	}
	return next
}

// fakeInstance is guarded by its driver's lock.
type fakeInstance struct {
	driver *fakeDriver
	state  *fakeState
	memory *fakeMemory
	client *guest.Client
	hangUp func()
	done   chan struct{}
	err    error
}

func (d *fakeDriver) run(state *fakeState) *fakeInstance {
	i := &fakeInstance{driver: d, state: state, memory: state.memory, done: make(chan struct{})}
	i.client, i.hangUp = guesttest.Pipe(i.agent())
	state.instance = i
	return i
}

func (i *fakeInstance) step(name string, do func() error) error {
	return i.driver.step(name, func() error {
		if i.state.instance != i {
			return errors.New("the VM has ended")
		}
		return do()
	})
}

func (i *fakeInstance) end(cause error) {
	if i.state.instance == i {
		i.state.instance, i.state.memory, i.err = nil, nil, cause
		go i.hangUp()
		close(i.done)
	}
}

func (i *fakeInstance) Guest() (client *guest.Client) {
	i.driver.locked(func() { client = i.client })
	return client
}

func (i *fakeInstance) Err() (err error) {
	i.driver.locked(func() { err = i.err })
	return err
}

func (i *fakeInstance) Done() <-chan struct{} { return i.done }

func (*fakeInstance) NIC() string { return "" }

func (*fakeInstance) Usage() (controller.Usage, error) { return controller.Usage{CPUSeconds: 1}, nil }

func (i *fakeInstance) Stop() error {
	i.driver.locked(func() {
		i.driver.steps = append(i.driver.steps, "Stop")
		i.end(nil)
	})
	return nil
}

func (i *fakeInstance) Park(context.Context) error {
	err := i.step("Park", func() error {
		i.end(nil)
		i.state.memory = i.memory
		return nil
	})
	i.driver.locked(func() {
		if err != nil && i.state.instance == i {
			go i.hangUp()
			i.client, i.hangUp = guesttest.Pipe(i.agent())
		}
	})
	return err
}

func (*fakeInstance) CopyAhead(context.Context) (func(), error) { return func() {}, nil }

func (i *fakeInstance) Capture(_ context.Context, to controller.Key, withMemory bool, captured func()) error {
	err := i.step("Capture", func() error {
		if withMemory && !i.memory.frozen {
			return i.driver.misuse("memory is captured while processes run")
		}
		return i.driver.copy(i.state, to, withMemory)
	})
	if err == nil {
		captured()
	}
	return err
}
