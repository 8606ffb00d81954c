package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
)

// DiskSize is the size of a sandbox's writable disk.
const DiskSize = 10 << 30

// FormatDisk makes an empty writable disk, as a sparse file.
func FormatDisk(ctx context.Context, path string) error {
	mkfs, err := assets.Program(assets.Mkfs)
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, DiskSize)); err != nil {
		return err
	}
	// Holes read as zeros, so the tables and the journal need not be written, and
	// a file has no use for backup superblocks. Were nothing reserved, fuse2fs would hold back a tenth.
	output, err := exec.CommandContext(ctx, mkfs, "-q", "-F", "-m", "0.001", "-J", "size=32",
		"-O", "sparse_super2,^resize_inode", "-E", "num_backup_sb=0,lazy_itable_init=1,lazy_journal_init=1,nodiscard",
		path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", mkfs, err, output)
	}
	return nil
}

func (d *Driver) blankDisk() string { return filepath.Join(d.dir, "blank.raw") }

func (d *Driver) makeBlankDisk(ctx context.Context) error {
	if _, err := os.Stat(d.blankDisk()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	temp := d.blankDisk() + ".new"
	if err := FormatDisk(ctx, temp); err != nil {
		return err
	}
	if err := durable.SyncDir(temp); err != nil {
		return err
	}
	return os.Rename(temp, d.blankDisk())
}
