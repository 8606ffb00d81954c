package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

const (
	lockFile      = "keeper.lock"
	liveFile      = "keeper.json"
	controlSocket = "control.sock"
	nicSocket     = "nic.sock"

	// overhead is what a sandbox gets on top of its memory, for the sentry and the agent.
	overhead = 96 * api.MiB
	// maxTasks bounds its threads on the host. Each of its processes takes two or more.
	maxTasks = 8192
)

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
	if err := errors.Join(r.DeleteMemory(f), os.Link(r.agent, f.Path(keeper.AgentFile))); err != nil {
		return driver.Paused{}, err
	}
	v, err := r.spawn(ctx, f, machine)
	if err != nil {
		return driver.Paused{}, err
	}
	if err := v.begin(ctx, keeper.Boot); err != nil {
		v.Close()
		return driver.Paused{}, err
	}
	return driver.Paused{VM: v, Clean: true}, nil
}

// Load spends the image while the keeper gets ready, since the agent runs as soon as it is restored.
func (r *Runtime) Load(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	s, err := inspect(f, r.originOf(machine))
	if err != nil {
		return driver.Paused{}, err
	}
	v, err := r.spawn(ctx, f, machine)
	if err != nil {
		return driver.Paused{}, err
	}
	if err = errors.Join(ctx.Err(), f.Spend()); err == nil {
		// Once it may have run, a guest is seen through even for a caller that has given up.
		err = v.begin(context.WithoutCancel(ctx), keeper.Restore)
	}
	if err == nil {
		return driver.Paused{VM: v, Clean: s.Clean, Spent: true}, nil
	}
	if badImage.MatchString(err.Error()) && !mayPass.MatchString(err.Error()) && !v.Cgroup.RanOutOfMemory() {
		err = fmt.Errorf("%w: this runsc cannot load it: %w", driver.ErrUnusable, err)
	}
	v.Close()
	return driver.Paused{}, err
}

// spawn starts a keeper, and does not wait for it.
func (r *Runtime) spawn(ctx context.Context, f driver.Folder, machine controller.Machine) (_ *vm, err error) {
	image, err := r.config.Images.PlainPath(ctx, machine.ImageDigest)
	if err != nil {
		return nil, err
	}
	v := &vm{folder: f, live: live{r.originOf(machine), r.groupOf(f)}}
	defer func() {
		if err != nil {
			_ = r.Evict(f)
		}
	}()
	text, _ := json.Marshal(v.live)
	if err := errors.Join(os.WriteFile(f.Path(liveFile), text, 0o600), makePipe(f.Path(keeper.ToGuest)), makePipe(f.Path(keeper.FromGuest))); err != nil {
		return nil, err
	}
	limits := cgroup.Limits{CPUs: machine.CPUs, Memory: int64(machine.Memory + overhead), Tasks: maxTasks}
	if err := errors.Join(v.Cgroup.Remove(), v.Cgroup.Create(limits)); err != nil {
		return nil, fmt.Errorf("limit the sandbox: %w", err)
	}
	if v.Process, err = r.startKeeper(f, keeper.Spec{
		Runsc: r.runsc, Dir: f.Dir, Disk: f.Disk(), Image: image,
		Memory: int64(machine.Memory), Address: machine.Address, NIC: machine.NIC, Cgroup: v.Cgroup,
	}); err != nil {
		return nil, fmt.Errorf("start the sandbox's keeper: %w", err)
	}
	return v, nil
}

func (r *Runtime) startKeeper(f driver.Folder, spec keeper.Spec) (*process.Process, error) {
	lock, err := os.OpenFile(f.Path(lockFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	control, err := unixsock.ListenFile(f.Path(controlSocket))
	if err != nil {
		return nil, err
	}
	defer control.Close()
	nic, err := unixsock.ListenFile(f.Path(nicSocket))
	if err != nil {
		return nil, err
	}
	defer nic.Close()
	cmd, err := keeper.Command(spec, keeper.Files{Lock: lock, Control: control, NIC: nic, Program: r.keeper})
	if err != nil {
		return nil, err
	}
	return process.Start(cmd)
}

// makePipe leaves one that is there, which is empty when nobody has it open.
func makePipe(path string) error {
	if err := unix.Mkfifo(path, 0o600); !errors.Is(err, fs.ErrExist) {
		return os.NewSyscallError("make the channel", err)
	}
	return nil
}

// Adopt implements driver.Runtime.
func (*Runtime) Adopt(ctx context.Context, f driver.Folder) (driver.VM, error) {
	p, err := process.Find(f.Path(lockFile))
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
	if err := process.Evict(f.Path(lockFile)); err != nil {
		return err
	}
	keeper.AwaitDisk(f.Disk())
	if l, err := readLive(f); err == nil {
		// One that stays is removed before its name is next used.
		_ = l.Cgroup.Remove()
	}
	return nil
}
