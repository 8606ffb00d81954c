package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/ignite/qmp"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// plainGuest is the baseline: the same machine, kernel, agent and image under
// QEMU as it comes. It is not confined and has no router or controller in front.
// After a restore it neither sets its clock nor reseeds.
type plainGuest struct {
	lab      *lab
	workload workload
	image    labImage
	hardware vmm.Hardware
	netdev   string // if the hardware has a NIC
	dir      string

	// Set while it runs.
	qemu    *exec.Cmd
	control *qmp.Client
	channel *channel.Host
	guest   *guest.Client
}

func (r *rig) newPlainGuest(ctx context.Context) (p *plainGuest, err error) {
	p = &plainGuest{lab: r.lab, workload: r.workload, netdev: r.workload.netdev, hardware: vmm.Hardware{
		Layout: vmm.Layout, KVM: r.runtime.Accelerator == "kvm", CPUs: 1, Memory: int64(r.workload.memory), NIC: r.workload.netdev != "",
	}}
	if p.image, err = r.lab.image(ctx, r.workload); err != nil {
		return nil, err
	}
	if p.dir, err = os.MkdirTemp(r.lab.dir, "plain-"); err != nil {
		return nil, err
	}
	r.undo = append(r.undo, func() error { p.kill(); return os.RemoveAll(p.dir) })
	return p, sparse.Copy(ctx, r.lab.disk, p.path("disk"))
}

func (p *plainGuest) path(name string) string { return filepath.Join(p.dir, name) }

// spawn starts QEMU with files as descriptors 5 and up. Its sockets listen
// before it starts, so nothing polls.
func (p *plainGuest) spawn(ctx context.Context, args []string, files ...*os.File) error {
	p.qemu = exec.CommandContext(ctx, assets.QEMU, append(args,
		"-chardev", "socket,id=control,server=on,wait=off,fd=3", "-mon", "control,mode=control",
		"-global", "migration.x-events=on", "-global", "migration.x-max-bandwidth=100G",
		// A guest that was saved paused then runs as soon as it is loaded.
		"-global", "migration.store-global-state=off")...)
	p.qemu.Args = append(p.qemu.Args, p.hardware.Args(vmm.Files{Image: p.image.path, Disk: p.path("disk"), Channel: "wait=on,fd=4", Netdev: p.netdev})...)
	p.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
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
		conns, p.qemu.ExtraFiles = append(conns, conn), append(p.qemu.ExtraFiles, listener)
	}
	p.qemu.ExtraFiles = append(p.qemu.ExtraFiles, files...)
	p.control, p.channel = qmp.New(conns[0]), channel.Connect(conns[1], true)
	p.guest = guest.NewClient(p.channel)
	return p.qemu.Start()
}

// boot starts the kernel, and then the command.
func (p *plainGuest) boot(ctx context.Context) error {
	err := p.spawn(ctx, []string{"-kernel", p.lab.kernel, "-initrd", p.lab.initramfs, "-append", p.hardware.KernelArgs(p.lab.tscKHz)})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
	defer cancel()
	_, err = p.guest.Resume(ctx, protocol.Identity{Hostname: "plain", Address: netip.MustParseAddr("10.0.0.2")})
	return errors.Join(err, p.guest.Boot(ctx), p.guest.Start(ctx, protocol.Command{Args: p.workload.command, Env: p.image.Config.Env}))
}

// save writes the whole guest to a file, and syncs it and the disk. The guest stays paused.
func (p *plainGuest) save(ctx context.Context) error {
	file, err := os.Create(p.path("saved"))
	if err != nil {
		return err
	}
	defer file.Close()
	ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
	defer cancel()
	return errors.Join(
		p.guest.Sync(ctx), p.channel.Detach(ctx),
		p.control.Greet(ctx), p.control.Stop(ctx), p.control.SaveAll(ctx, file),
		file.Sync(), durable.SyncDir(p.path("disk")),
	)
}

// restore replaces a saved guest's QEMU.
func (p *plainGuest) restore(ctx context.Context) error {
	file, err := os.Open(p.path("saved"))
	if err != nil {
		return err
	}
	defer file.Close()
	return p.spawn(ctx, []string{"-incoming", "fd:5"}, file)
}

func (p *plainGuest) kill() {
	if p.qemu == nil || p.qemu.Process == nil {
		return
	}
	_ = p.qemu.Process.Kill()
	_ = p.qemu.Wait()
	p.control.Close()
	_ = p.channel.Close()
	p.qemu = nil
}

// visit is a step that gets a path from the workload.
func (p *plainGuest) visit(ctx context.Context, path string) func() error {
	return func() error {
		ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
		defer cancel()
		conn, err := p.guest.Dial(ctx, p.workload.port, testbed.Limit)
		if err != nil {
			return err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(testbed.Limit))
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: plain\r\n\r\n", path)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("status %s", response.Status)
		}
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
}

// step binds a method to a context.
func step(ctx context.Context, do func(context.Context) error) func() error {
	return func() error { return do(ctx) }
}

// timeRestore is a sample of a restore, to the response.
func (p *plainGuest) timeRestore(ctx context.Context) sample {
	return func() (time.Duration, error) {
		if err := p.save(ctx); err != nil {
			return 0, err
		}
		p.kill()
		return timed(step(ctx, p.restore), p.visit(ctx, "/"))
	}
}

// timeSave is a sample of a save, after the guest has served a path.
func (p *plainGuest) timeSave(ctx context.Context, path string) sample {
	return func() (time.Duration, error) {
		if err := p.visit(ctx, path)(); err != nil {
			return 0, err
		}
		took, err := timed(step(ctx, p.save))
		p.kill()
		return took, errors.Join(err, p.restore(ctx), p.visit(ctx, "/")())
	}
}

// timeBoots is a sample of booting guests side by side, to the last one's response.
func timeBoots(ctx context.Context, guests ...*plainGuest) sample {
	stop := func() (err error) {
		for _, p := range guests {
			if p.qemu != nil {
				err = errors.Join(err, p.guest.Unmount(ctx))
				p.kill()
			}
		}
		return err
	}
	return func() (time.Duration, error) {
		if err := stop(); err != nil {
			return 0, err
		}
		took, err := timed(func() error {
			return each(guests, func(p *plainGuest) error { return errors.Join(p.boot(ctx), p.visit(ctx, "/")()) })
		})
		return took, errors.Join(err, stop())
	}
}
