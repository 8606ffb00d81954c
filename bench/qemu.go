package main

import (
	"context"
	"errors"
	"os"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/qmp"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/plainvm"
)

// plainQEMU runs a plain guest on the same machine and kernel as ours, under QEMU as it comes.
type plainQEMU struct {
	*plainGuest
	hardware vmm.Hardware
	control  *qmp.Client
}

// spawn starts QEMU with files as descriptors 5 and up.
func (p *plainQEMU) spawn(ctx context.Context, args []string, files ...*os.File) error {
	vm, err := plainvm.Start(ctx, p.hardware, vmm.Files{Image: p.image.path, Disk: p.path("disk"), Netdev: p.netdev}, append(args,
		"-global", "migration.x-events=on", "-global", "migration.x-max-bandwidth=100G",
		// A guest that was saved paused then runs as soon as it is loaded.
		"-global", "migration.store-global-state=off"), files...)
	if err == nil {
		p.control = vm.Control
		p.connect(vm.Process, vm.Pipe)
	}
	return err
}

func (p *plainQEMU) powerOn(ctx context.Context) error {
	p.hardware.NIC = p.netdev != ""
	return p.spawn(ctx, p.lab.BootArgs(p.hardware))
}

func (p *plainQEMU) write(ctx context.Context) error {
	file, err := os.Create(p.path("saved"))
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(p.control.Greet(ctx), p.control.Stop(ctx), p.control.SaveAll(ctx, file), file.Sync(), durable.SyncDir(p.path("disk")))
}

func (p *plainQEMU) restore(ctx context.Context) error {
	file, err := os.Open(p.path("saved"))
	if err != nil {
		return err
	}
	defer file.Close()
	return p.spawn(ctx, []string{"-incoming", "fd:5"}, file)
}

func (p *plainQEMU) release() { p.control.Close() }

func (p *plainQEMU) useNetwork(ctx context.Context) (host string, err error) {
	if code, output, err := p.guest.Run(ctx, api.ShellCommand(ordinaryNIC), testbed.Limit); err != nil || code != 0 {
		return "", errors.Join(err, errors.New(output))
	}
	return userHost, nil
}
