package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/assets"
)

// Disk is a small file system for a data folder, mounted in the tests' own namespace.
type Disk struct {
	// Type is tmpfs, or ext4, which needs root.
	Type string
	Size api.Size
}

func (s *Server) diskDir() string { return filepath.Join(s.Root, "disk") }

func (s *Server) mountDisk() error {
	if s.Disk.Size == 0 {
		return nil
	}
	s.Data = filepath.Join(s.diskDir(), "data")
	if err := os.Mkdir(s.diskDir(), 0o700); err != nil {
		return err
	}
	if s.Disk.Type == "tmpfs" {
		return unix.Mount("tmpfs", s.diskDir(), "tmpfs", 0, fmt.Sprintf("size=%d", s.Disk.Size))
	}
	image := s.diskDir() + ".raw"
	mkfs, err := assets.Program(assets.Mkfs)
	if err = errors.Join(err, os.WriteFile(image, nil, 0o600), os.Truncate(image, int64(s.Disk.Size))); err != nil {
		return err
	}
	for _, args := range [][]string{{mkfs, "-q", "-m", "0", image}, {"mount", "-n", "-o", "loop", image, s.diskDir()}} {
		if result := Capture(exec.Command(args[0], args[1:]...)); result.Code != 0 {
			return fmt.Errorf("%s: %s", args[0], result.Stderr)
		}
	}
	return nil
}

func (s *Server) unmountDisk() { _ = unix.Unmount(s.diskDir(), unix.MNT_DETACH) }

// Free is the space that is left on the server's Disk.
func (s *Server) Free() api.Size {
	var stat unix.Statfs_t
	_ = unix.Statfs(s.diskDir(), &stat)
	return api.Size(stat.Bavail) * api.Size(stat.Bsize)
}

// Leave fills or empties the server's Disk, as another program would, until that much is free.
func (s *Server) Leave(free api.Size) error {
	if s.Disk.Size == 0 {
		return errors.New("only a disk of the test's own may be filled")
	}
	file, err := os.OpenFile(filepath.Join(s.diskDir(), "filler"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, unix.SEEK_END)
	if missing := int64(free - s.Free()); err != nil || missing > 0 {
		return errors.Join(err, file.Truncate(max(size-missing, 0)), file.Sync())
	}
	for piece := int64(s.Disk.Size); piece >= 4096; {
		if int64(s.Free()-free) >= piece && unix.Fallocate(int(file.Fd()), 0, size, piece) == nil {
			size += piece
		} else {
			piece = piece / 2 &^ 4095
		}
	}
	return nil
}
