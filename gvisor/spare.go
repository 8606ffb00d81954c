package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
)

const (
	// overhead is what a sandbox gets on top of its memory, for the sentry and the agent.
	overhead = 96 * api.MiB
	// maxTasks bounds its threads on the host. Each of its processes takes two or more.
	maxTasks = 8192
)

// spare is a keeper whose sentry has run nothing. Every start goes through one. It has no
// file in any folder and ends with our process, so no later one can take it for a sandbox.
type spare struct {
	*vm
	runtime *Runtime
	leash   keeper.Leash
}

// Prepare implements driver.Preparer.
func (r *Runtime) Prepare(ctx context.Context, shape controller.Machine, _ func() error) (driver.Spare, error) {
	s, err := r.spawn(ctx, shape, r.agent)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (r *Runtime) spawn(ctx context.Context, shape controller.Machine, agent string) (*spare, error) {
	image, err := r.config.Images.PlainPath(ctx, shape.ImageDigest)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, driver.StepTime)
	defer cancel()
	s := &spare{vm: &vm{live: live{r.originOf(shape), r.cgroups.NewChild(r.config.Dir)}}, runtime: r}
	if err := s.Cgroup.Create(cgroup.Limits{CPUs: shape.CPUs, Memory: int64(shape.Memory + overhead), Tasks: maxTasks}); err != nil {
		return nil, errors.Join(fmt.Errorf("limit the sandbox: %w", err), s.Cgroup.Remove())
	}
	spec := keeper.Spec{Runsc: r.runsc, Agent: agent, Image: image, Memory: int64(shape.Memory), Cgroup: s.Cgroup, User: r.user}
	s.leash, err = keeper.Start(ctx, spec, r.keeper, func(cmd *exec.Cmd) (pid int, err error) {
		err = s.Cgroup.Keeper().Start(cmd, func() (err error) {
			if s.Process, err = process.Start(cmd); err == nil {
				pid = s.PID()
			}
			return err
		})
		return pid, err
	})
	switch {
	case err == nil:
		return s, nil
	case s.Process == nil:
		err = errors.Join(err, s.Cgroup.Remove())
	default:
		err = s.explain(ctx, err)
		s.vm.Close()
	}
	return nil, fmt.Errorf("start the sandbox's keeper: %w", err)
}

// assign returns once the keeper takes orders.
func (s *spare) assign(ctx context.Context, f driver.Folder, machine controller.Machine) (err error) {
	defer s.leash.Close()
	ctx, cancel := context.WithTimeout(ctx, driver.StepTime)
	defer cancel()
	s.folder = f
	text, _ := json.Marshal(s.live)
	// A file that is cut short and rewritten would have the host's ext4 start to write it out.
	_ = os.Remove(f.Path(liveFile))
	if err := os.WriteFile(f.Path(liveFile), text, 0o600); err != nil {
		return err
	}
	s.channel, err = s.leash.Assign(ctx, f.Dir, keeper.Assignment{Disk: filepath.Base(f.Disk()), Address: machine.Address, NIC: machine.NIC})
	return s.explain(ctx, err)
}

func (s *spare) Close() {
	s.leash.Close()
	s.vm.Close()
}
