package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/guest"
)

// stopGrace is how long processes have between their stop signal and SIGKILL.
const stopGrace = 10 * time.Second

// quiesce comes before any park. The gate is closed.
func (m *machines) quiesce(ctx context.Context, sb *sandbox, r *run) {
	m.hook(ctx, sb, r.instance.Guest(), "before_park", sb.record().Spec.Hooks.BeforePark)
	sb.drain(ctx, r)
}

// pullLogs is never worth failing for: the journal marks what it has missed.
func (m *machines) pullLogs(ctx context.Context, sb *sandbox, g *guest.Client) {
	if err := m.journal.Flush(ctx, sb.id, g); err != nil {
		m.log.Debug("cannot pull a sandbox's last output", "sandbox", sb.id, "error", err)
	}
}

// save parks a run with its memory. If it fails, the run goes on or is lost.
func (m *machines) save(ctx context.Context, sb *sandbox, r *run) error {
	g := r.instance.Guest()
	sb.mu.Lock()
	if r.inFlight == 0 {
		// Apps see the router's kept connections close now, and not in the time of the next wake.
		g.Cut()
	}
	sb.mu.Unlock()
	heard, done := whileAnswering(ctx, g)
	// A guest cannot stay awake by refusing. What it has not synced is in the memory image.
	if err := step(heard, "freeze and sync", g.Freeze); err != nil {
		sb.warn("parking although the guest did not " + err.Error())
	}
	m.pullLogs(heard, sb, g)
	done()
	if err := r.instance.Park(ctx); err != nil {
		if thawErr := thaw(ctx, sb, r); thawErr != nil {
			giveUp(sb, r, thawErr)
		}
		return fmt.Errorf("save the memory image: %w", err)
	}
	return nil
}

// halt ends a guest's processes and stops it, with its disk clean. It stops one
// that does not answer too.
func (m *machines) halt(ctx context.Context, sb *sandbox, instance Instance) error {
	g := instance.Guest()
	ctx, done := whileAnswering(ctx, g)
	defer done()
	stopErr := step(ctx, "stop the processes", func(ctx context.Context) error { return g.StopAll(ctx, stopGrace) })
	m.pullLogs(ctx, sb, g)
	if err := errors.Join(stopErr, step(ctx, "sync the disk", g.Unmount)); err != nil {
		sb.warn("the guest did not shut down cleanly: " + err.Error())
	}
	err := instance.Stop()
	sb.endProcesses()
	return err
}

// markHalting makes sure that a crash cannot leave a guest in service that is half
// shut down. On a full disk the shutdown matters more than the mark.
func (m *machines) markHalting(ctx context.Context, sb *sandbox) {
	sb.edit(func(rec *record) { rec.Halting = true })
	_ = m.db.Flush(ctx)
}

// capture copies a run's disk, memory and journal at one instant. The gate is
// closed, and opens as soon as that instant has passed.
func (m *machines) capture(ctx context.Context, sb *sandbox, r *run, to Key) error {
	defer copyAhead(ctx, sb, r)()
	sb.drain(ctx, r)
	goOn := sync.OnceValue(func() error {
		err := thaw(ctx, sb, r)
		if err == nil {
			sb.mu.Lock()
			defer sb.mu.Unlock()
			sb.openLocked()
		}
		return err
	})
	g := r.instance.Guest()
	heard, done := whileAnswering(ctx, g)
	err := step(heard, "freeze the guest", g.Freeze)
	if done(); err == nil {
		m.pullLogs(ctx, sb, g)
		err = m.journal.Copy(sb.id, string(to))
	}
	if err == nil {
		err = m.space.Spend(ctx, func(ctx context.Context) error { return r.instance.Capture(ctx, to, true, func() { _ = goOn() }) })
	}
	if thawErr := goOn(); thawErr != nil {
		giveUp(sb, r, thawErr)
	}
	if err != nil {
		_ = m.journal.Remove(string(to))
	}
	return err
}

// captureDisk copies a run's disk at one instant. The guest's clock stands still
// meanwhile, also if the copy fails, and is set as soon as the guest goes on.
func captureDisk(ctx context.Context, sb *sandbox, r *run, to Key) error {
	defer copyAhead(ctx, sb, r)()
	if err := syncDisk(ctx, r.instance.Guest()); err != nil {
		return err
	}
	setClock := sync.OnceFunc(func() {
		if err := thaw(ctx, sb, r); err != nil && r.instance.Err() == nil {
			sb.warn("its clock may be behind after a snapshot: " + err.Error())
		}
	})
	defer setClock()
	return sb.space.Spend(ctx, func(ctx context.Context) error { return r.instance.Capture(ctx, to, false, setClock) })
}

func syncDisk(ctx context.Context, g *guest.Client) error {
	ctx, done := whileAnswering(ctx, g)
	defer done()
	return step(ctx, "sync the disk", g.Sync)
}

// copyStored copies a state that is not running, and reports whether the copy has memory.
// The journal goes with the memory: without it there are no processes to tell of.
func (m *machines) copyStored(ctx context.Context, from Key, journalKey string, to Key, withMemory bool) (hasMemory bool, err error) {
	if err := m.space.Spend(ctx, func(ctx context.Context) error { return m.driver.Copy(ctx, from, to, withMemory) }); err != nil {
		return false, fmt.Errorf("copy the disk: %w", err)
	}
	stored, err := m.driver.Stat(to)
	if err == nil && stored.HasMemory {
		err = m.journal.Copy(journalKey, string(to))
	}
	if err != nil {
		return false, errors.Join(err, m.discard(to, string(to)))
	}
	return stored.HasMemory, nil
}

// discard deletes a stored state and a journal.
func (n *node) discard(key Key, journalKey string) error {
	return errors.Join(n.driver.Remove(key), n.journal.Remove(journalKey))
}

// thaw is worth finishing even when the work that needed the freeze is given up.
func thaw(ctx context.Context, sb *sandbox, r *run) error {
	rec := sb.record()
	_, err := resume(context.WithoutCancel(ctx), r.instance.Guest(), &rec)
	return err
}

// giveUp fails a sandbox whose guest stays frozen.
func giveUp(sb *sandbox, r *run, err error) { sb.lose(r, abandon(r.instance, err).Error()) }
