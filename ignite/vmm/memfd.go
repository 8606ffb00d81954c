package vmm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func memoryFile(data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("rouse", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "memfd")
	if _, err := file.WriteAt(data, 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func readOnlyMemoryFile(data []byte) (*os.File, error) {
	file, err := memoryFile(data)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return reopen(file, os.O_RDONLY)
}

// reopen changes a file's access mode, which QEMU wants to match its use.
func reopen(file *os.File, mode int) (*os.File, error) {
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), mode, 0)
}
