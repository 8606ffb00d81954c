package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
)

const (
	// startLimit bounds a start, which may first have to boot a kernel on an emulated CPU.
	startLimit = 5 * time.Minute
	// stepLimit bounds one call to a guest's agent.
	stepLimit = time.Minute
)

// machines has the steps that operations are made of: those that start a guest
// here, and those that save and stop one in machine_stop.go.
type machines struct {
	*node
	operations *operations
	secrets    courier
}

// step makes one call to a guest, within stepLimit.
func step(ctx context.Context, what string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if err := call(ctx); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// resume thaws a guest as the sandbox of a record, and reports whether it has booted.
func resume(ctx context.Context, g *guest.Client, rec *record) (booted bool, err error) {
	err = step(ctx, "resume the guest", func(ctx context.Context) error {
		resumed, err := g.Resume(ctx, rec.identity())
		booted = resumed.Booted
		return err
	})
	return booted, err
}

// start runs a record's disk as far as its command and onBoot hook. From a memory
// image that takes one call to the guest, and no write to the database.
func (m *machines) start(ctx context.Context, sb *sandbox, rec *record) (Instance, Started, error) {
	instance, started, err := m.connect(ctx, sb, rec)
	if err == nil {
		err = m.ready(ctx, sb, instance, rec)
	}
	if err != nil {
		return nil, started, err
	}
	return instance, started, nil
}

// connect leaves a guest running, with its network, and its processes still frozen.
func (m *machines) connect(ctx context.Context, sb *sandbox, rec *record) (Instance, Started, error) {
	instance, started, err := m.power(ctx, rec)
	if err == nil {
		m.network.Attach(ctx, sb.id, instance.NIC(), started.Depth == api.DepthWarm)
	}
	return instance, started, err
}

// ready is the rest of start. If it fails, the instance is stopped.
func (m *machines) ready(ctx context.Context, sb *sandbox, instance Instance, rec *record) error {
	booted, err := resume(ctx, instance.Guest(), rec)
	if err == nil && !booted {
		sb.endProcesses()
		if err = m.boot(ctx, sb, instance.Guest(), rec); err == nil {
			m.hook(ctx, sb, instance.Guest(), "on_boot", rec.Spec.Hooks.OnBoot)
		}
	}
	if err != nil {
		return abandon(instance, err)
	}
	return nil
}

// resumeAheadLocked is ready for the run of a memory image, whose gate is about to open. It
// does not wait: the agent keeps the order, so the requests reach it in the same breath.
func (m *machines) resumeAheadLocked(sb *sandbox) {
	r := sb.run
	await := r.instance.Guest().BeginResume(sb.rec.identity())
	m.operations.background(func(ctx context.Context) {
		err := step(ctx, "resume the guest", func(ctx context.Context) error { _, err := await(ctx); return err })
		// Whoever has ended the channel deals with that.
		if err != nil && ctx.Err() == nil && !errors.Is(err, channel.ErrEnded) {
			giveUp(sb, r, err)
		}
	})
}

func (m *machines) power(ctx context.Context, rec *record) (Instance, Started, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	instance, started, err := m.driver.Start(ctx, rec.machine())
	if err != nil {
		err = fmt.Errorf("start the VM: %w", err)
	}
	return instance, started, err
}

// boot may be repeated on a guest that has had some or all of it.
func (m *machines) boot(ctx context.Context, sb *sandbox, g *guest.Client, rec *record) error {
	if err := step(ctx, "mount the disk", g.Boot); err != nil {
		return err
	}
	if err := m.secrets.deliver(ctx, sb, g); err != nil {
		return err
	}
	return step(ctx, "start the command", func(ctx context.Context) error { return g.Start(ctx, rec.Spec.Main(rec.Image.Config)) })
}

// abandon stops an instance that err has made useless. Why it died, if it has, is the better cause.
func abandon(instance Instance, err error) error {
	_ = instance.Stop()
	if died := instance.Err(); died != nil {
		return errors.Join(died, err)
	}
	return err
}

// serveLocked makes a started instance the sandbox's run, and watches it.
func (m *machines) serveLocked(sb *sandbox, instance Instance) {
	r := sb.attachLocked(instance)
	m.operations.background(func(ctx context.Context) {
		// Paused VMMs give way after the start, which may itself have needed one of them.
		m.driver.MakeRoom(max(m.ledger.Free().Memory, 0))
		select {
		case <-instance.Done():
			if err := instance.Err(); err != nil {
				sb.lose(r, "its VM stopped: "+err.Error())
			}
		case <-ctx.Done():
		}
	})
}

// hook runs a hook, if there is one. Its failure is an event, and stops nothing.
func (m *machines) hook(ctx context.Context, sb *sandbox, g *guest.Client, name string, hook *api.Hook) {
	if hook == nil {
		return
	}
	code, output, err := g.Run(ctx, hook.Command, time.Duration(cmp.Or(hook.Timeout, spec.DefaultHookTimeout)))
	message := fmt.Sprintf("the %s hook exited with %d", name, code)
	if err != nil {
		message = fmt.Sprintf("the %s hook failed: %v", name, err)
	} else if code == 0 {
		return
	}
	sb.tell(api.Event{Kind: api.EventHookFailed, Message: message, Output: m.secrets.redact(sb, output)})
}

// withDisk mounts a disk that has no memory image in a guest that runs no command, for use.
func (m *machines) withDisk(ctx context.Context, rec *record, use func(*guest.Client) error) error {
	instance, _, err := m.power(ctx, rec)
	if err != nil {
		return err
	}
	g := instance.Guest()
	if _, err = resume(ctx, g, rec); err == nil {
		err = step(ctx, "mount the disk", g.Boot)
	}
	if err == nil {
		err = use(g)
	}
	if err == nil {
		err = step(ctx, "sync the disk", g.Unmount)
	}
	if err != nil {
		return abandon(instance, err)
	}
	return instance.Stop()
}
