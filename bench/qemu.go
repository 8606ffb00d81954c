package main

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/qmp"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// plainQEMU runs a plain guest on the same machine and kernel as ours, under QEMU as it comes.
type plainQEMU struct {
	*plainGuest
	hardware vmm.Hardware
	control  *qmp.Client
}

// spawn starts QEMU with files as descriptors 5 and up. Its sockets listen
// before it starts, so nothing polls.
func (p *plainQEMU) spawn(ctx context.Context, args []string, files ...*os.File) error {
	p.process = exec.CommandContext(ctx, assets.QEMU, append(args,
		"-chardev", "socket,id=control,server=on,wait=off,fd=3", "-mon", "control,mode=control",
		"-global", "migration.x-events=on", "-global", "migration.x-max-bandwidth=100G",
		// A guest that was saved paused then runs as soon as it is loaded.
		"-global", "migration.store-global-state=off")...)
	p.process.Args = append(p.process.Args, p.hardware.Args(vmm.Files{Image: p.image.path, Disk: p.path("disk"), Channel: "wait=on,fd=4", Netdev: p.netdev})...)
	var conns []*net.UnixConn
	for _, name := range []string{"control", "channel"} {
		listener, err := unixsock.ListenFile(p.path(name))
		if err != nil {
			return err
		}
		defer listener.Close()
		conn, err := unixsock.Dial(ctx, p.path(name))
		if err != nil {
			return err
		}
		conns, p.process.ExtraFiles = append(conns, conn), append(p.process.ExtraFiles, listener)
	}
	p.process.ExtraFiles = append(p.process.ExtraFiles, files...)
	p.control = qmp.New(conns[0])
	return p.run(conns[1])
}

func (p *plainQEMU) powerOn(ctx context.Context) error {
	p.hardware.NIC = p.netdev != ""
	return p.spawn(ctx, []string{"-kernel", p.lab.kernel, "-initrd", p.lab.initramfs, "-append", p.hardware.KernelArgs(p.lab.tscKHz)})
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
