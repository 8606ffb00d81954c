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

// prepare does the part of a boot that a template can hold.
func prepare() error {
	const plain = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	for _, m := range []mount{
		{"proc", "/proc", "proc", plain, ""},
		{"sysfs", "/sys", "sysfs", plain, ""},
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", plain, ""},
		{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		{"mqueue", "/dev/mqueue", "mqueue", plain, ""},
	} {
		if err := m.do(); err != nil {
			return err
		}
	}
	if err := loadModules(); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		os.Mkdir(cgroupDir, 0o755),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0),
		// The dialer counts on a full accept queue dropping a SYN.
		os.WriteFile("/proc/sys/net/ipv4/tcp_syncookies", []byte("0"), 0),
		mount{baseDevice, "/base", "erofs", unix.MS_RDONLY, ""}.do(),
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
				return newPort(fd)
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, errors.New("the machine has no virtio serial port")
}
