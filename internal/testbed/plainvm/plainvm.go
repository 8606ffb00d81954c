// Package plainvm runs a sandbox's machine, kernel and agent under QEMU as it comes,
// with no jail and no driver.
package plainvm

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/ignite/kernel"
	"github.com/rouse-vm/rouse/ignite/qmp"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/tsc"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// Kit is what machines are made of.
type Kit struct {
	Kernel kernel.Kernel
	Images *image.Store
	// BlankDisk is the path of a formatted disk.
	BlankDisk string

	initramfs string
	tscKHz    int64
}

// NewKit makes its files in a folder.
func NewKit(ctx context.Context, dir string) (*Kit, error) {
	k := &Kit{BlankDisk: filepath.Join(dir, "blank.raw"), initramfs: filepath.Join(dir, "initramfs"), tscKHz: tsc.KHz()}
	var kernelErr, storeErr error
	k.Kernel, kernelErr = kernel.Find(assets.Kernel())
	k.Images, storeErr = image.NewStore(filepath.Join(dir, "images"), assets.BusyBox())
	path, pathErr := testbed.Agent()
	agent, err := os.ReadFile(path)
	if err := errors.Join(kernelErr, storeErr, pathErr, err, driver.FormatDisk(ctx, k.BlankDisk)); err != nil {
		return nil, err
	}
	initramfs, err := k.Kernel.Initramfs(agent)
	return k, errors.Join(err, os.WriteFile(k.initramfs, initramfs, 0o600))
}

// BootArgs make QEMU boot the kernel.
func (k *Kit) BootArgs(hardware vmm.Hardware) []string {
	return []string{"-kernel", k.Kernel.Image, "-initrd", k.initramfs, "-append", hardware.KernelArgs(k.tscKHz)}
}

// VM is a QEMU that has started. Its owner ends the process and closes both connections.
type VM struct {
	Process *exec.Cmd
	// Control has not been greeted.
	Control *qmp.Client
	// Pipe carries the channel to the agent.
	Pipe *net.UnixConn
}

// Start runs QEMU with args after those of the machine, and extra as descriptors 5 and
// up. Its sockets, which go beside the disk, listen before it starts, so nothing polls.
func Start(ctx context.Context, hardware vmm.Hardware, files vmm.Files, args []string, extra ...*os.File) (VM, error) {
	files.Channel = "wait=on,fd=4"
	cmd := exec.CommandContext(ctx, assets.QEMU, slices.Concat(
		[]string{"-chardev", "socket,id=control,server=on,wait=off,fd=3", "-mon", "control,mode=control"}, hardware.Args(files), args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var conns []*net.UnixConn
	for _, name := range []string{"control", "channel"} {
		path := filepath.Join(filepath.Dir(files.Disk), name)
		listener, err := unixsock.ListenFile(path)
		if err != nil {
			return VM{}, err
		}
		defer listener.Close()
		conn, err := unixsock.Dial(ctx, path)
		if err != nil {
			return VM{}, err
		}
		conns, cmd.ExtraFiles = append(conns, conn), append(cmd.ExtraFiles, listener)
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, extra...)
	if err := cmd.Start(); err != nil {
		return VM{}, errors.Join(err, conns[0].Close(), conns[1].Close())
	}
	return VM{cmd, qmp.New(conns[0]), conns[1]}, nil
}
