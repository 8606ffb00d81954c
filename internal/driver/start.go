package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

// paused is a VM that holds a whole guest and is not running it.
type paused struct {
	Paused
	state
}

// Start implements controller.Driver.
func (d *Driver) Start(ctx context.Context, machine controller.Machine) (controller.Instance, controller.Started, error) {
	if d.instance(machine.Key) != nil {
		return nil, controller.Started{}, fmt.Errorf("%s is running", machine.Key)
	}
	defer d.spares.lull.interrupt()()
	p, started, err := d.prepare(ctx, machine)
	if err != nil {
		return nil, started, err
	}
	// From here the disk can move on, so the memory image is spent.
	if !p.Spent {
		if err := p.Spend(); err != nil {
			p.VM.Close()
			return nil, started, err
		}
	}
	i, err := d.run(ctx, p)
	if err != nil {
		return nil, started, err
	}
	return i, started, nil
}

// prepare takes the quickest way to a paused guest.
func (d *Driver) prepare(ctx context.Context, machine controller.Machine) (p paused, started controller.Started, err error) {
	if p, ok, err := d.warm.take(ctx, machine.Key); ok || err != nil {
		return p, controller.Started{Depth: api.DepthWarm}, err
	}
	started.Depth = api.DepthCold
	if p.state, err = d.find(machine.Key); err != nil {
		return p, started, err
	}
	if _, err := p.runtime.open(ctx); err != nil {
		return p, started, err
	}
	m, err := p.mark()
	if err != nil {
		return p, started, fmt.Errorf("the sandbox's disk: %w", err)
	}
	if m == markParked {
		p.Paused, err = d.spares.start(p.runtime, machine, func(s Starter) (Paused, error) {
			loaded, err := s.Load(ctx, p.Folder, machine)
			if err != nil {
				err = errors.Join(err, p.setMark(markParked))
			}
			return loaded, err
		})
		if !errors.Is(err, ErrUnusable) {
			return p, controller.Started{Depth: api.DepthMemory}, err
		}
		started.ColdReason = err.Error()
	}
	if m != markCold {
		if err := p.dropMemory(); err != nil {
			return p, started, err
		}
	}
	p.Paused, err = d.spares.start(p.runtime, machine, func(s Starter) (Paused, error) {
		booted, err := s.Boot(ctx, p.Folder, machine)
		if err != nil {
			_ = p.dropMemory()
		}
		return booted, err
	})
	return p, started, err
}
