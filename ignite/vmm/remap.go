package vmm

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/ignite/inject"
	"github.com/rouse-vm/rouse/ignite/memory"
)

// shrinkFrom is the private memory above which comparing it all at each park costs more
// than the page faults after a remap.
const shrinkFrom = 128 << 20

// Shrink drops the private memory of a paused guest that was just saved, if there is much.
func (v *VMM) Shrink(ctx context.Context) error {
	if _, private, err := v.Usage(); err != nil || private < shrinkFrom || !memory.IsAllInBase(v.dir) {
		return err
	}
	base, err := memory.OpenBase(v.dir)
	if err != nil {
		return err
	}
	defer base.Close()
	if err := v.remap(ctx, base); !errors.Is(err, inject.ErrRefused) {
		return err
	}
	// It keeps its memory, which counts against the warm cache.
	return nil
}

// remap replaces all of a paused guest's memory with a base, and makes more calls in the VMM.
func (v *VMM) remap(ctx context.Context, base *os.File, more ...inject.Call) error {
	return v.Control.WithDescriptor(ctx, base, func(fd uint64) error {
		// Descriptor 0 would keep the earlier base from being freed.
		return inject.Run(ctx, v.PID(), append(more, v.mapCall(0, fd), inject.Call{Number: unix.SYS_DUP2, Args: [6]uint64{fd, 0}})...)
	})
}

// dropMemory leaves the VMM with blank memory that costs nothing.
func (v *VMM) dropMemory(ctx context.Context) error {
	return inject.Run(ctx, v.PID(), v.mapCall(unix.MAP_ANONYMOUS, 0))
}

func (v *VMM) mapCall(flags, fd uint64) inject.Call {
	return inject.Call{Number: unix.SYS_MMAP, Args: [6]uint64{
		uint64(v.RAM.Address()), uint64(v.hardware.RAM()), unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_FIXED | flags, fd,
	}}
}
