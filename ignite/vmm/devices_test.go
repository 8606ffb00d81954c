package vmm

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

func section(cpu, halted, interrupts uint32) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, runState{
		sectionStart, cpu + 1, [len(runStateName)]byte([]byte(runStateName)), cpu, 1, halted, interrupts, sectionEnd, cpu + 1,
	})
	return b
}

func TestRunStatesAreLeftOutOnlyIfAResetStandsInForAll(t *testing.T) {
	other := []byte("other device")
	for name, test := range map[string]struct {
		sections [][]byte
		leftOut  bool
	}{
		"both halted":            {[][]byte{section(0, 1, 0), section(1, 1, 0)}, true},
		"the first running":      {[][]byte{section(0, 0, 0), section(1, 1, 0)}, true},
		"the second running":     {[][]byte{section(0, 1, 0), section(1, 0, 0)}, false},
		"an interrupt pending":   {[][]byte{section(0, 1, 2), section(1, 1, 0)}, false},
		"one missing":            {[][]byte{section(0, 1, 0)}, false},
		"a look-alike in a vCPU": {[][]byte{section(0, 1, 0), section(1, 1, 0), section(1, 0, 0)}, false},
	} {
		state := slices.Concat(other, bytes.Join(test.sections, other), other)
		want := state
		if test.leftOut {
			want = bytes.Repeat(other, 3)
		}
		if got := withoutRunStates(state, 2); !bytes.Equal(got, want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func FuzzWithoutRunStates(f *testing.F) {
	f.Add(slices.Concat([]byte("head"), section(0, 1, 0), []byte("tail")))
	f.Fuzz(func(t *testing.T, state []byte) {
		if got := withoutRunStates(state, 1); !bytes.Equal(got, state) && len(got) != len(state)-binary.Size(runState{}) {
			t.Errorf("%d bytes became %d", len(state), len(got))
		}
	})
}
