package vmm

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"time"
)

// An agent that has answered its last call is about this far from idle, when emulated.
const firstRest, lastRest = 500 * time.Microsecond, 4 * time.Millisecond

// Pause stops a guest, after a moment in which it can finish what it was doing.
func (v *VMM) Pause(ctx context.Context) error {
	if !v.hardware.KVM {
		time.Sleep(firstRest)
	}
	return v.Control.Stop(ctx)
}

// SaveIdle is SaveDevices for a guest whose processes are frozen. It lets an emulated one
// run a little more if a spare could not otherwise keep its translations for it.
func (v *VMM) SaveIdle(ctx context.Context) ([]byte, error) {
	for rest := 2 * firstRest; ; rest *= 2 {
		state, err := v.SaveDevices(ctx)
		if err != nil || v.hardware.KVM || rest > lastRest || len(withoutRunStates(state, v.hardware.CPUs)) < len(state) {
			return state, err
		}
		err = v.Control.Continue(ctx)
		time.Sleep(rest)
		if err := errors.Join(err, v.Control.Stop(ctx)); err != nil {
			return nil, err
		}
	}
}

// runState is the section of a saved state that says whether a vCPU is halted, and which
// interrupts it has pending. Having loaded one, QEMU drops all its translations.
type runState struct {
	Start              byte
	ID                 uint32
	Name               [len(runStateName)]byte
	CPU, Version       uint32
	Halted, Interrupts uint32
	End                byte
	SameID             uint32
}

const (
	runStateName             = "\x0acpu_common"
	runStateNameAt           = 5
	sectionStart, sectionEnd = 0x04, 0x7e
)

// isAsAfterReset reports whether a vCPU goes on rightly from a reset's run state: nothing
// pending, and all but the first halted. If the first was halted too, it wakes for no
// reason, which x86 allows, and halts again.
func (r runState) isAsAfterReset() bool {
	return r.Start == sectionStart && r.Version == 1 && r.End == sectionEnd && r.SameID == r.ID &&
		r.Interrupts == 0 && (r.CPU == 0 || r.Halted == 1)
}

// withoutRunStates leaves the run states out of a saved state if none is needed, as with
// an idle guest. Otherwise, or if the state is not as expected, it returns that whole.
func withoutRunStates(state []byte, cpus int) []byte {
	var kept []byte
	rest := state
	for cpu := range uint32(cpus) {
		start := bytes.Index(rest, []byte(runStateName)) - runStateNameAt
		if start < 0 {
			return state
		}
		var r runState
		size, err := binary.Decode(rest[start:], binary.BigEndian, &r)
		if err != nil || r.CPU != cpu || !r.isAsAfterReset() {
			return state
		}
		kept, rest = append(kept, rest[:start]...), rest[start+size:]
	}
	// A guest can put such bytes in its registers.
	if bytes.Contains(rest, []byte(runStateName)) {
		return state
	}
	return append(kept, rest...)
}
