package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// What runsc needs is gathered in a private /run, where the sandbox's user can reach
// it and every sandbox has the same paths.
const (
	workDir   = "/run"
	binDir    = "/run/bin"
	rootDir   = "/run/root"
	diskDir   = "/run/disk"
	imageFile = "/run/image"
	runscDir  = "/run/runsc"
	pidFile   = "/run/pid"
)

func (k *keeper) buildRoot() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	// They are opened first, since they may lie in /run.
	type binding struct {
		from, to string
		source   *os.File
	}
	bindings := []binding{
		{from: filepath.Dir(k.Runsc), to: binDir}, {from: k.Image, to: imageFile}, {from: k.Agent, to: rootDir + protocol.GVisorAgent},
	}
	for n, b := range bindings {
		source, err := os.OpenFile(b.from, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer source.Close()
		bindings[n].source = source
	}
	if err := unix.Mount("keeper", workDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, "mode=755,size=4m"); err != nil {
		return fmt.Errorf("mount %s: %w", workDir, err)
	}
	for _, dir := range []string{
		binDir, diskDir, workDir + "/proc",
		rootDir, rootDir + "/base", rootDir + "/disk", rootDir + "/sandbox", rootDir + "/proc", rootDir + "/sys", rootDir + "/dev", rootDir + "/tmp",
	} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	for _, b := range bindings {
		_ = unix.Mknod(b.to, unix.S_IFREG, 0) // unless it is a folder
		if err := unix.Mount(fdPath(b.source.Fd()), b.to, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s: %w", b.from, err)
		}
	}
	// runsc binds this folder while it is empty. Being shared, it passes on the disk that comes later.
	if err := errors.Join(unix.Mount(diskDir, diskDir, "", unix.MS_BIND, ""), unix.Mount("", diskDir, "", unix.MS_SHARED, "")); err != nil {
		return fmt.Errorf("mount %s: %w", diskDir, err)
	}
	var err error
	k.barrier, err = openBarrier(k.settle)
	return errors.Join(err, k.mountProc(), k.writeBundle())
}

// mountProc shows runsc our own processes, and the sandbox's memory as the host's. That is
// where a guest's total comes from when runsc does not manage the cgroups, and programs size
// their heaps by it. runsc can mount a /proc of its own only while a whole one is in view.
func (k *keeper) mountProc() error {
	const plain = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := errors.Join(
		unix.Mount("proc", "/proc", "proc", plain, ""),
		unix.Mount("proc", workDir+"/proc", "proc", plain, ""),
		os.WriteFile(workDir+"/meminfo", fmt.Appendf(nil, "MemTotal: %d kB\n", k.Memory>>10), 0o444),
		unix.Mount(workDir+"/meminfo", "/proc/meminfo", "", unix.MS_BIND, ""),
	); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return nil
}
