package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
)

const liveFile = "keeper.json"

// runsc tells only in words that it cannot read an image, and that what stopped it may pass.
var (
	badImage = regexp.MustCompile(`failed to load kernel|statefile|reading metadata|spec validation`)
	mayPass  = regexp.MustCompile(`too many open files|cannot allocate memory|no space left|temporarily unavailable|input/output error`)
)

// live tells a later process what a folder's keeper is, and what to clear up after it.
// It need not be synced: neither outlives a crash of the host.
type live struct {
	Origin origin       `json:"origin"`
	Cgroup cgroup.Group `json:"cgroup"`
}

func readLive(f driver.Folder) (l live, err error) {
	text, err := os.ReadFile(f.Path(liveFile))
	if err != nil {
		return l, err
	}
	return l, json.Unmarshal(text, &l)
}

func (r *Runtime) originOf(m controller.Machine) origin {
	return origin{Layout: keeper.Layout, Release: r.release, CPU: r.cpu, ImageDigest: m.ImageDigest, CPUs: m.CPUs, Memory: m.Memory, NIC: m.NIC}
}

// Boot implements driver.Runtime.
func (r *Runtime) Boot(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	s, err := r.spawn(ctx, machine, r.agent)
	if err != nil {
		return driver.Paused{}, err
	}
	return s.Boot(ctx, f, machine)
}

func (s *spare) Boot(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	err := errors.Join(os.RemoveAll(f.Path(keeper.UnrunFile)), s.runtime.DeleteMemory(f), os.Link(s.runtime.agent, f.Path(keeper.AgentFile)))
	if err == nil {
		err = s.spendAndAssign(ctx, f, machine)
	}
	if err == nil {
		err = s.order(ctx, keeper.Boot, writeTime)
	}
	if err != nil {
		s.Close()
		return driver.Paused{}, err
	}
	return driver.Paused{VM: s.vm, Clean: true, Spent: true}, nil
}

// Load implements driver.Runtime.
func (r *Runtime) Load(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	image, err := inspect(f, r.originOf(machine))
	if err != nil {
		return driver.Paused{}, err
	}
	s, err := r.spawn(ctx, machine, f.Path(keeper.AgentFile))
	if err != nil {
		return driver.Paused{}, err
	}
	return s.restore(ctx, f, machine, image)
}

func (s *spare) Load(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	image, err := inspect(f, s.Origin)
	ours, _ := os.Stat(s.runtime.agent)
	if its, _ := os.Stat(f.Path(keeper.AgentFile)); err != nil || !os.SameFile(ours, its) {
		s.Close()
		return driver.Paused{}, driver.ErrNoSpare
	}
	return s.restore(ctx, f, machine, image)
}

// spendAndAssign spends the image while the keeper gets ready, since the agent runs as soon as it is restored.
func (s *spare) spendAndAssign(ctx context.Context, f driver.Folder, machine controller.Machine) error {
	spent := make(chan error)
	go func() { spent <- f.Spend() }()
	return errors.Join(s.assign(ctx, f, machine), <-spent)
}

func (s *spare) restore(ctx context.Context, f driver.Folder, machine controller.Machine, image saved) (driver.Paused, error) {
	noteUnrun(f)
	if err := errors.Join(s.spendAndAssign(ctx, f, machine), ctx.Err()); err != nil {
		s.Close()
		return driver.Paused{}, err
	}
	// Once it may have run, a guest is seen through even for a caller that has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTime)
	defer cancel()
	err := keeper.Restore.Send(ctx, f.Path(keeper.ControlSocket))
	if err == nil {
		return driver.Paused{VM: s.vm, Clean: image.Clean, Spent: true}, nil
	}
	mayHaveRun := errors.Is(err, keeper.ErrNoAnswer) || strings.HasPrefix(err.Error(), keeper.MayHaveRun)
	err = s.explain(ctx, err)
	s.Close()
	switch {
	case mayHaveRun:
		err = errors.Join(fmt.Errorf("%w: %w", driver.ErrUnusable, err), condemn(f, err))
	case badImage.MatchString(err.Error()) && !mayPass.MatchString(err.Error()):
		err = fmt.Errorf("%w: this runsc cannot load it: %w", driver.ErrUnusable, err)
	}
	return driver.Paused{}, err
}

// Adopt implements driver.Runtime.
func (r *Runtime) Adopt(ctx context.Context, f driver.Folder) (driver.VM, error) {
	v, err := adopt(ctx, f)
	// Only the end of the keeper settles whether it will run its guest.
	if v == nil && r.Evict(f) == nil && isUnrun(f) {
		return nil, driver.ErrNeverRan
	}
	return v, err
}

func adopt(ctx context.Context, f driver.Folder) (driver.VM, error) {
	p, err := process.Find(f.Path(keeper.LockFile))
	if p == nil {
		return nil, err
	}
	v := &vm{Process: p, folder: f}
	if v.live, err = readLive(f); err == nil {
		err = errors.Join(v.Ping(ctx), v.Redial(ctx))
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// Evict implements driver.Runtime.
func (*Runtime) Evict(f driver.Folder) error {
	if err := process.Evict(f.Path(keeper.LockFile)); err != nil {
		return err
	}
	keeper.AwaitDisk(f.Disk())
	if l, err := readLive(f); err == nil {
		// One that stays is swept up by a later Open.
		_ = l.Cgroup.Remove()
	}
	return nil
}
