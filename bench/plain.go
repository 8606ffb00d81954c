package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// plainGuest is the baseline: the same agent and image under QEMU or runsc alone. It has
// no router or controller in front. After a restore it neither sets its clock nor reseeds.
type plainGuest struct {
	monitor
	lab      *lab
	workload workload
	image    labImage
	netdev   string // if it has a network
	dir      string

	// Set while it runs.
	process *exec.Cmd
	channel *channel.Host
	guest   *guest.Client
}

// monitor is what runs a plain guest.
type monitor interface {
	// powerOn starts a new guest, and restore the saved one.
	powerOn(ctx context.Context) error
	restore(ctx context.Context) error
	// write saves the whole guest, and syncs that and its disk.
	write(ctx context.Context) error
	// release clears up after the process has ended.
	release()
	// useNetwork readies the guest's network, and returns its address for the host's loopback.
	useNetwork(ctx context.Context) (host string, err error)
}

// newPlainGuest readies a guest for the rig's workload, which ends with the rig.
func (r *rig) newPlainGuest(ctx context.Context) (*plainGuest, error) {
	p, err := r.lab.newPlainGuest(ctx, r.workload, r.runtime)
	if err == nil {
		r.undo = append(r.undo, p.close)
	}
	return p, err
}

func (l *lab) newPlainGuest(ctx context.Context, w workload, runtime api.Runtime) (p *plainGuest, err error) {
	p = &plainGuest{lab: l, workload: w, netdev: w.netdev}
	if p.image, err = l.image(ctx, w); err != nil {
		return nil, err
	}
	if p.dir, err = os.MkdirTemp(l.dir, "plain-"); err != nil {
		return nil, err
	}
	if runtime.Name == gvisor.Name {
		p.monitor, err = newPlainRunsc(p)
		return p, err
	}
	p.monitor = &plainQEMU{plainGuest: p, hardware: vmm.Hardware{
		Layout: vmm.Layout, KVM: runtime.Accelerator == "kvm", CPUs: 1, Memory: int64(w.memory),
	}}
	return p, sparse.Copy(ctx, l.BlankDisk, p.path("disk"))
}

func (p *plainGuest) close() error {
	p.kill()
	return os.RemoveAll(p.dir)
}

func (p *plainGuest) path(name string) string { return filepath.Join(p.dir, name) }

// connect takes over a process that has started, with pipe as its channel.
func (p *plainGuest) connect(process *exec.Cmd, pipe io.ReadWriteCloser) {
	p.process, p.channel = process, channel.Connect(pipe, true)
	p.guest = guest.NewClient(p.channel)
}

// boot starts the kernel, and then the command.
func (p *plainGuest) boot(ctx context.Context) error {
	if err := p.powerOn(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
	defer cancel()
	_, err := p.guest.Resume(ctx, protocol.Identity{Hostname: "plain", Address: netip.MustParseAddr("10.0.0.2")})
	return errors.Join(err, p.guest.Boot(ctx), p.guest.Start(ctx, protocol.Command{Args: p.workload.command, Env: p.image.Config.Env}))
}

// launch boots, and waits until the workload listens.
func (p *plainGuest) launch(ctx context.Context) error {
	if err := p.boot(ctx); err != nil {
		return err
	}
	return p.awaitPort(ctx)
}

func (p *plainGuest) awaitPort(ctx context.Context) error {
	conn, err := p.guest.Dial(ctx, p.workload.port, testbed.Limit)
	if err != nil {
		return err
	}
	return conn.Close()
}

// shelve saves the guest and ends it.
func (p *plainGuest) shelve(ctx context.Context) error {
	if p.process == nil {
		return errors.New("the plain guest is not running")
	}
	defer p.kill()
	return errors.Join(p.discardSaved(), p.save(ctx))
}

// discardSaved comes before a save, so that freeing the last one's blocks is not in its time.
func (p *plainGuest) discardSaved() error {
	return errors.Join(os.RemoveAll(p.path("saved")), durable.SyncDir(p.dir))
}

// save leaves a guest that is only fit to be killed.
func (p *plainGuest) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
	defer cancel()
	return errors.Join(p.guest.Sync(ctx), p.channel.Detach(ctx), p.write(ctx))
}

func (p *plainGuest) kill() {
	if p.process == nil {
		return
	}
	_ = p.process.Process.Kill()
	_ = p.process.Wait()
	p.release()
	_ = p.channel.Close()
	p.process = nil
}

// fetch gets a path from the workload.
func (p *plainGuest) fetch(ctx context.Context, path string) fetch {
	return func() (firstByte time.Time, err error) {
		ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
		defer cancel()
		conn, err := p.guest.Dial(ctx, p.workload.port, testbed.Limit)
		if err != nil {
			return firstByte, err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(testbed.Limit))
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: plain\r\n\r\n", path)
		reader := bufio.NewReader(conn)
		_, _ = reader.Peek(1)
		firstByte = time.Now()
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return firstByte, err
		}
		defer response.Body.Close()
		if _, err = io.Copy(io.Discard, response.Body); err == nil && response.StatusCode != http.StatusOK {
			err = fmt.Errorf("status %s", response.Status)
		}
		return firstByte, err
	}
}

// visit is a fetch as a step.
func (p *plainGuest) visit(ctx context.Context, path string) func() error {
	return p.fetch(ctx, path).step
}

// step binds a method to a context.
func step(ctx context.Context, do func(context.Context) error) func() error {
	return func() error { return do(ctx) }
}

// timeSave is a sample of a save, after the guest has served a path.
func (p *plainGuest) timeSave(ctx context.Context, path string) sample {
	return func() (time.Duration, error) {
		if err := errors.Join(p.visit(ctx, path)(), p.discardSaved()); err != nil {
			return 0, err
		}
		took, err := timed(step(ctx, p.save))
		p.kill()
		return took, errors.Join(err, p.restore(ctx), p.visit(ctx, "/")())
	}
}

// timeBoots is a sample of a boot, to the first response.
func timeBoots(ctx context.Context, p *plainGuest) sample {
	return func() (time.Duration, error) {
		defer p.kill()
		took, err := timedTo(p.fetch(ctx, "/"), step(ctx, p.boot))
		if err != nil {
			return 0, err
		}
		return took, p.guest.Unmount(ctx)
	}
}
