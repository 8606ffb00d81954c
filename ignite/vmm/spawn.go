package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rouse-vm/rouse/ignite/jail"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// The VMM's descriptors. Descriptor 0 is the base of its memory.
const (
	lockFD = 3 + iota
	controlFD
	channelFD
	imageFD
	diskFD
	devicesFD
	nicFD
	kernelFD
	initramfsFD
	// An emulated spare has these in the place of a kernel.
	writerFD, snapshotFD = kernelFD, initramfsFD
)

func fdPath(fd int) string { return fmt.Sprintf("/dev/fdset/%d", fd) }

// Config describes a VMM to spawn.
type Config struct {
	Hardware
	// QEMU is the program's path, and Launcher the open program that calls jail.Enter.
	QEMU     string
	Launcher *os.File
	// Dir is the VMM's folder. It holds the base of the guest's memory.
	Dir string
	// Image is the read-only disk, and Disk the writable one.
	Image, Disk string
	// Devices is the state for Load, and Boot what to boot instead.
	Devices []byte
	Boot    *Boot
}

// Boot is a kernel to start.
type Boot struct {
	Kernel    string
	Initramfs []byte
	Args      string
}

// Spawn starts a VMM with its guest paused, and returns once it takes commands.
func Spawn(ctx context.Context, config Config) (*VMM, error) {
	devices, err := memoryFile(config.Devices)
	if err != nil {
		return nil, err
	}
	defer devices.Close()
	return spawn(ctx, config, devices, nil)
}

// spawn gives the VMM more arguments and files, after the usual ones.
func spawn(ctx context.Context, config Config, devices *os.File, moreArgs []string, moreFiles ...*os.File) (*VMM, error) {
	var files fileList
	defer files.close()
	files.add(memory.OpenBase(config.Dir))
	files.add(os.OpenFile(filepath.Join(config.Dir, lockFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600))
	files.add(unixsock.ListenFile(filepath.Join(config.Dir, controlSocket)))
	files.add(unixsock.ListenFile(filepath.Join(config.Dir, channelSocket)))
	files.add(os.Open(config.Image))
	files.add(os.OpenFile(config.Disk, os.O_RDWR, 0))
	files.add(reopen(devices, os.O_RDONLY))
	files.add(unixsock.ListenFile(NICSocket(config.Dir)))
	spec := jail.Spec{Args: append(config.args(), moreArgs...), LockFD: lockFD, KVM: config.KVM, MaxFileSize: driver.DiskSize}
	if boot := config.Boot; boot != nil {
		files.add(os.Open(boot.Kernel))
		files.add(readOnlyMemoryFile(boot.Initramfs))
		spec.Copies = []jail.Copy{{FD: kernelFD, Path: "/kernel"}, {FD: initramfsFD, Path: "/initramfs"}}
		spec.Args = append(spec.Args, "-kernel", "/kernel", "-initrd", "/initramfs", "-append", boot.Args)
	}
	if files.err != nil {
		return nil, files.err
	}
	cmd, err := jail.Command(config.Launcher, spec, append(files.open[1:], moreFiles...))
	if err != nil {
		return nil, err
	}
	cmd.Stdin = files.open[0]
	p, err := process.Start(cmd)
	if err != nil {
		return nil, fmt.Errorf("start a confined VMM, which needs user namespaces: %w", err)
	}
	v := &VMM{Process: p, dir: config.Dir, hardware: config.Hardware}
	err = v.dial(ctx)
	// While we hold its sockets too, its end would go unnoticed.
	if files.close(); err == nil {
		err = v.ready(ctx)
	}
	if err != nil {
		v.Close()
		if complaint := v.Complaint(); complaint != "" {
			err = errors.New(complaint)
		}
		return nil, fmt.Errorf("the VMM did not start: %w", err)
	}
	return v, nil
}

func (c Config) args() []string {
	args := []string{
		c.QEMU, "-S",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-chardev", fmt.Sprintf("socket,id=control,server=on,wait=off,fd=%d", controlFD), "-mon", "control,mode=control",
		// The jail turns this path into descriptor 0.
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,share=off,mem-path=/memory", c.RAM()),
		"-machine", "memory-backend=ram",
	}
	if c.Boot == nil {
		// Saved devices come without the configuration and description sections.
		args = append(args, "-incoming", "defer", "-global", "migration.x-events=on",
			"-global", "migration.send-configuration=off", "-machine", "suppress-vmdesc=on")
	}
	for _, fd := range []int{imageFD, diskFD} {
		args = append(args, "-add-fd", fmt.Sprintf("fd=%d,set=%d", fd, fd))
	}
	// QEMU waits for our connection, so a guest that is loaded finds its port
	// connected, as it left it, and has no hang-up to handle.
	channel := fmt.Sprintf("wait=on,fd=%d", channelFD)
	netdev := fmt.Sprintf("stream,server=on,addr.type=fd,addr.str=%d", nicFD)
	return append(args, c.Args(Files{Image: fdPath(imageFD), Disk: fdPath(diskFD), Channel: channel, Netdev: netdev})...)
}

// fileList gathers files in the order of their descriptors, and the errors in opening them.
type fileList struct {
	open []*os.File
	err  error
}

func (l *fileList) add(file *os.File, err error) {
	l.open, l.err = append(l.open, file), errors.Join(l.err, err)
}

func (l *fileList) close() {
	for _, file := range l.open {
		_ = file.Close()
	}
}
