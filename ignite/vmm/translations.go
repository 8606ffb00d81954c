package vmm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rouse-vm/rouse/ignite/memory"
)

// KeepTranslations ends the paused guest of an emulated spare. All that is left of it
// is the emulator's translations of its code.
func (s *Spare) KeepTranslations(ctx context.Context) error {
	roots, err := s.Control.PageTables(ctx)
	if err != nil {
		return err
	}
	// Devices that are reset no longer look at memory.
	if err := s.Control.Reset(ctx); err != nil {
		return err
	}
	var rest []memory.Span
	if s.code, rest, err = memory.ReadCode(s.dir, s.RAM, roots); err != nil {
		return err
	}
	if err := s.dropMemory(ctx); err != nil {
		return err
	}
	return errors.Join(s.forget(ctx, rest), s.dropMemory(ctx))
}

// loadKeeping loads the state of the devices, and leaves the translations if it can.
func (s *Spare) loadKeeping(ctx context.Context, state []byte) error {
	if _, err := s.snapshot.WriteAt(withoutRunStates(state, s.hardware.CPUs), stateAt); err != nil {
		return err
	}
	return s.Control.LoadSnapshot(ctx, snapshotName)
}

// forget drops the translations of parts of the guest's memory. QEMU does that for a
// write by a device, and its test interface is a device that can write anywhere.
func (s *Spare) forget(ctx context.Context, spans []memory.Span) error {
	var commands, want []byte
	for _, span := range spans {
		span.Physical(func(address, size int64) {
			commands, want = fmt.Appendf(commands, "memset %d %d 0\n", address, size), append(want, "OK\n"...)
		})
	}
	if len(commands) == 0 {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = s.writer.Close() })()
	// QEMU reads no more while its answers wait. A failed write shows as a failed read.
	go func() { _, _ = s.writer.Write(commands) }()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(s.writer, got); err != nil || !bytes.Equal(got, want) {
		return errors.Join(errors.New("the VMM did not drop stale translations"), err)
	}
	return nil
}
