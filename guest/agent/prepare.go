package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	baseDevice = "/dev/vda"
	diskDevice = "/dev/vdb"
	cgroupDir  = "/sys/fs/cgroup/sandbox"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func (m mount) do() error {
	if err := os.MkdirAll(m.target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
	}
	return nil
}

const plain = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// prepare does the part of a microVM's boot that a template can hold.
func prepare() error {
	if err := errors.Join(
		mount{"proc", "/proc", "proc", plain, ""}.do(),
		mount{"sysfs", "/sys", "sysfs", plain, ""}.do(),
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"}.do(),
		prepareDevices(),
		loadModules(),
	); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0),
		// The dialer counts on a full accept queue dropping a SYN.
		os.WriteFile("/proc/sys/net/ipv4/tcp_syncookies", []byte("0"), 0),
		mount{baseDevice, "/base", "erofs", unix.MS_RDONLY, ""}.do(),
	)
}

// prepareDevices adds to /sys and /dev what every guest has there.
func prepareDevices() error {
	return errors.Join(
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", plain, ""}.do(),
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"}.do(),
		mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"}.do(),
		mount{"mqueue", "/dev/mqueue", "mqueue", plain, ""}.do(),
		os.Mkdir(cgroupDir, 0o755),
	)
}

// loadModules loads the initramfs's modules, whose names give their order.
func loadModules() error {
	paths, _ := filepath.Glob(protocol.ModulesDir + "/*")
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return os.RemoveAll(protocol.ModulesDir)
}

// openPort opens the channel's port, which the kernel adds in the background.
func openPort() (*port, error) {
	for range 2000 {
		if paths, _ := filepath.Glob("/dev/vport*p1"); len(paths) > 0 {
			fd, err := unix.Open(paths[0], unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if err == nil {
				return &port{in: fd, out: fd, serial: true}, nil
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, errors.New("the machine has no virtio serial port")
}
