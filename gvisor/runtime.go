// Package gvisor runs sandboxes on gVisor's runsc, at native speed on hosts without KVM.
// It is the driver's second runtime, with the same agent, images, disks and NIC socket.
//
// Its folder holds:
//
//	agent-HASH    the guest agent, which memory images link to
//	probe/        a sandbox that shows whether it works here
//	works         the programs and the boot of the host on which it last did
package gvisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/durable"
)

// Name is what users call this runtime.
const Name = "gvisor"

// Config configures a Runtime.
type Config struct {
	// Dir is the runtime's own folder, on the file system of the driver's.
	Dir string
	// Agent is the path of rouse-guest.
	Agent string
	// Runsc is the path of runsc. By default it is the one that `make gvisor` built, or
	// else the one on the PATH.
	Runsc  string
	Images *image.Store
}

// Runtime implements driver.Runtime.
type Runtime struct {
	config Config

	// Open sets the rest.
	host
	cpu    string
	agent  string   // our copy
	keeper *os.File // the same program, which is also the keeper
}

var (
	_ driver.Runtime  = (*Runtime)(nil)
	_ driver.Preparer = (*Runtime)(nil)
)

// New returns a runtime that has yet to be opened.
func New(config Config) *Runtime { return &Runtime{config: config} }

// Name implements driver.Runtime.
func (*Runtime) Name() string { return Name }

// Open names all that the host lacks, or runs a probe guest.
func (r *Runtime) Open(ctx context.Context) (info api.Runtime, err error) {
	if r.host, err = findHost(ctx, r.config.Runsc); err != nil {
		return info, err
	}
	// Those that are in use stay.
	_ = r.cgroups.Sweep(r.config.Dir)
	if r.cpu, err = driver.CPUFeatures(); err != nil {
		return info, err
	}
	if err := errors.Join(os.MkdirAll(r.config.Dir, 0o700), r.copyAgent()); err != nil {
		return info, err
	}
	if r.keeper, err = os.Open(r.agent); err != nil {
		return info, err
	}
	if err := r.probeOnce(ctx); err != nil {
		return info, errors.Join(fmt.Errorf("a probe guest failed: %w", err), r.Close())
	}
	return api.Runtime{Name: Name, Accelerator: "native", Detail: "a probe guest ran on runsc " + r.release}, nil
}

func (r *Runtime) copyAgent() error {
	program, err := os.ReadFile(r.config.Agent)
	if err != nil {
		return fmt.Errorf("the guest agent: %w", err)
	}
	r.agent = filepath.Join(r.config.Dir, fmt.Sprintf("agent-%.8x", sha256.Sum256(program)))
	if _, err := os.Stat(r.agent); err == nil {
		return nil
	}
	entries, _ := os.ReadDir(r.config.Dir)
	for _, entry := range entries {
		if !entry.IsDir() {
			_ = os.Remove(filepath.Join(r.config.Dir, entry.Name()))
		}
	}
	return durable.WriteFile(r.agent, program, 0o555)
}

// Close implements driver.Runtime.
func (r *Runtime) Close() error {
	program := r.keeper
	if r.keeper = nil; program == nil {
		return nil
	}
	return program.Close()
}
