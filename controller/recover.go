package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/network"
	"github.com/rouse-vm/rouse/controller/store"
)

const (
	// hostBoots has one row: the boot of the host in which the database was last used.
	hostBoots   = store.Table[string]("host")
	hostBootKey = "boot"

	// adoptWait is how long the start waits for a guest that does not answer.
	adoptWait     = 5 * time.Second
	maxRecoveries = 16
	restarted     = "the server restarted"
)

// recoverAll brings the records into line with what the driver finds. A record can
// be behind its sandbox by any number of parks and wakes, since those wait for no commit.
func (c *Controller) recoverAll(ctx context.Context) error {
	stored, err := records.All(c.db)
	if err != nil {
		return err
	}
	lastBoot, used, err := hostBoots.Get(c.db, hostBootKey)
	if err != nil {
		return err
	}
	states, err := c.driver.Recover(ctx)
	if err != nil {
		return err
	}
	if !used && len(states) > 0 {
		return fmt.Errorf("the database in %s is new, but there are %d stored disks, which it would delete: restore it, or move them away", c.config.Dir, len(states))
	}
	found := map[Key]*Recovered{}
	for i := range states {
		found[states[i].Key] = &states[i]
	}

	// Giving up on a guest stops it, so an interrupted start-up must not.
	ctx = context.WithoutCancel(ctx)
	boot := cmp.Or(c.config.HostBoot, kernelBootID())
	var group errgroup.Group
	group.SetLimit(maxRecoveries)
	live, recovered := c.enlist(stored), make(chan struct{})
	defer close(recovered)
	cutOff := c.network.Start(c.holdPeer(recovered), c.hangUpAll)
	silent := make([]bool, len(live))
	for i, sb := range live {
		state := found[sb.rec.Disk]
		inService := state != nil && state.Instance != nil && !sb.rec.Removing && sb.rec.Status != creating
		group.Go(func() error {
			if cutOff && state != nil && state.Instance != nil && state.Instance.NIC() != "" {
				limited, cancel := context.WithTimeout(ctx, network.HangUpLimit)
				_ = state.Instance.Guest().HangUp(limited)
				cancel()
			}
			if silent[i] = inService && !answers(ctx, state.Instance.Guest(), adoptWait); !silent[i] {
				c.recoverSandbox(ctx, sb, state, boot != lastBoot)
			}
			return nil
		})
	}
	_ = group.Wait()
	c.removeOrphans(ctx, found)
	c.db.Write(hostBoots.Put(hostBootKey, boot))
	if err := errors.Join(c.endOperations(), c.db.Flush(ctx)); err != nil {
		return err
	}
	for i, sb := range live {
		if silent[i] {
			c.adoptLater(sb, found[sb.rec.Disk].Instance)
		}
	}
	return nil
}

// adoptLater keeps a hung guest from holding up the start. Its own callers wait.
func (c *Controller) adoptLater(sb *sandbox, instance Instance) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	c.ledger.Adopt(sb.id, sb.rec.Spec.Size())
	c.operations.run(c.operations.beginLocked(sb, api.OperationWake, restarted), func(ctx context.Context, op *operation) error {
		if err := c.adopt(context.WithoutCancel(ctx), sb, instance); err != nil {
			sb.endProcesses()
			return op.fail(err, api.CodeBootFailed)
		}
		return nil
	})
}

func kernelBootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// enlist lists the stored sandboxes, and returns those that are not removed.
func (c *Controller) enlist(stored []record) (live []*sandbox) {
	// A name goes to its last holder, and a live one is later than any that was removed.
	slices.SortFunc(stored, func(a, b record) int { return a.UpdatedAt.Compare(b.UpdatedAt) })
	for _, rec := range stored {
		if sb := (&sandbox{node: c.node, id: rec.ID, rec: rec}); rec.Status == terminated {
			c.sandboxes.put(sb, "", rec.Name)
			c.sandboxes.putDomains(sb, nil, rec.Spec.Ports)
		} else {
			live = append(live, sb)
		}
	}
	lastScheduled := map[string]time.Time{}
	for _, one := range c.snapshots.of("") {
		if one.Scheduled {
			lastScheduled[one.SandboxID] = one.CreatedAt
		}
	}
	for _, sb := range live {
		c.sandboxes.put(sb, "", sb.rec.Name)
		c.sandboxes.putDomains(sb, nil, sb.rec.Spec.Ports)
		c.addresses.Adopt(sb.rec.Address)
		c.publishLocked(sb)
		if last, ok := lastScheduled[sb.id]; ok {
			sb.nextSnapshot = last.Add(time.Duration(sb.rec.Spec.Schedule.Every))
		}
	}
	return live
}

// recoverSandbox leaves a sandbox RUNNING, PARKED, FAILED or TERMINATED. state is nil if it has no disk.
func (c *Controller) recoverSandbox(ctx context.Context, sb *sandbox, state *Recovered, hostRebooted bool) {
	rec := sb.record()
	var err error
	switch {
	case rec.Removing:
		if _, err = c.erase(ctx, sb); err == nil {
			sb.mu.Lock()
			defer sb.mu.Unlock()
			_ = c.terminateLocked(sb, "")
			return
		}
	case rec.Status == creating:
		err = errors.New("the server restarted while it was being created")
		if state != nil {
			c.stopUnfinished(ctx, sb, state)
		}
	case state == nil:
		if rec.Status != failed {
			err = errors.New("its disk is gone")
		}
	case state.Instance != nil:
		err = c.adopt(ctx, sb, state.Instance)
	case state.HasMemory:
		sb.recoverParked(true, rec.Reason)
	case rec.Status == failed:
	case rec.Halting, !rec.HasMemory && !rec.Up:
		sb.recoverParked(false, rec.Reason)
	case hostRebooted:
		sb.recoverParked(false, "the host restarted, and its processes ended")
	default:
		err = errors.New("its VM was gone when the server restarted")
	}
	if err != nil {
		sb.endProcesses()
		sb.mu.Lock()
		defer sb.mu.Unlock()
		sb.failLocked(err.Error())
	}
}

// stopUnfinished keeps only the disk of a sandbox that was being created, if that is whole. Its
// record may be a moment behind, and it may have served: so its writes are synced.
func (c *Controller) stopUnfinished(ctx context.Context, sb *sandbox, state *Recovered) {
	var err error
	switch {
	case sb.record().Filling:
		err = c.driver.Remove(state.Key)
	case state.Instance != nil:
		_ = syncDisk(ctx, state.Instance.Guest())
		err = state.Instance.Stop()
	case state.HasMemory:
		err = c.driver.DropMemory(state.Key)
	}
	if err != nil {
		c.log.Warn("cannot stop a sandbox that was being created", "sandbox", sb.id, "error", err)
	}
}

// adopt puts a guest that outlived the last process back in service.
func (c *Controller) adopt(ctx context.Context, sb *sandbox, instance Instance) error {
	rec, g := sb.record(), instance.Guest()
	c.network.Attach(ctx, sb.id, instance.NIC(), false)
	booted, err := resume(ctx, g, &rec)
	// A cold boot may have been cut at any step, and is then done again. If the
	// secrets have changed since, there is no telling which it has.
	switch cut := !rec.Up && !rec.HasMemory; {
	case err != nil:
	case rec.Halting, cut && booted && rec.Outdated:
		if err = c.machines.halt(ctx, sb, instance); err == nil {
			sb.recoverParked(false, rec.Reason)
		}
		return err
	case !booted, cut:
		if err = c.machines.boot(ctx, sb, g, &rec); err == nil && !booted {
			c.machines.hook(ctx, sb, g, "on_boot", rec.Spec.Hooks.OnBoot)
		}
	}
	if err != nil {
		return fmt.Errorf("its VM did not answer when the server restarted: %w", abandon(instance, err))
	}
	c.ledger.Adopt(sb.id, rec.Spec.Size())
	sb.mu.Lock()
	defer sb.mu.Unlock()
	c.machines.serveLocked(sb, instance)
	sb.reachLocked(running)
	sb.openLocked()
	return nil
}

func (sb *sandbox) recoverParked(hasMemory bool, reason string) {
	if !hasMemory {
		sb.endProcesses()
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if rec := &sb.rec; rec.Status != parked || rec.HasMemory != hasMemory || rec.Halting {
		rec.Up, rec.HasMemory, rec.Halting, rec.Reason = false, hasMemory, false, reason
		sb.reachLocked(parked)
	}
}

// reachLocked takes a record to RUNNING or PARKED by the steps that it has missed.
func (sb *sandbox) reachLocked(to api.Status) {
	switch sb.rec.Status {
	case to:
		sb.saveLocked()
		return
	case running:
		_ = sb.moveLocked(parking, restarted)
	case parked, failed:
		sb.rec.Reason = ""
		_ = sb.moveLocked(waking, restarted)
	}
	_ = sb.moveLocked(to, restarted)
}
