package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"testing"
	"time"
)

// A parked guest reads these bytes with the agent that it was started with.
func TestTheWakePathKeepsItsLayout(t *testing.T) {
	resume := Resume{Time: time.Unix(0, 0x0102), Seed: [32]byte{31: 9}, Identity: Identity{"box", netip.MustParseAddr("10.0.0.2")}}
	var sent bytes.Buffer
	if err := errors.Join(Send(&sent, resume), Send(&sent, Dial{80, time.Second}), Send(&sent, Resumed{1, true})); err != nil {
		t.Fatal(err)
	}
	want := "\x2f\x00\x00\x00\x02\x01\x00\x00\x00\x00\x00\x00" + string(resume.Seed[:]) + "\x0a\x00\x00\x02box" +
		"\x06\x00\x00\x00\x50\x00\xe8\x03\x00\x00" + "\x02\x00\x00\x00\x01\x01"
	if sent.String() != want {
		t.Errorf("sent %q, want %q", sent.String(), want)
	}
}

func TestReceiveRefusesAClaimOverTheLimitAndACutMessage(t *testing.T) {
	err := Receive(bytes.NewReader(binary.LittleEndian.AppendUint32(nil, MaxMessage+1)), new(None))
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Fault != FaultLimit {
		t.Errorf("a large claim gave %v", err)
	}
	if err := Receive(bytes.NewReader([]byte{2, 0, 0, 0, 1}), new(None)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut message gave %v", err)
	}
}

// stable checks that whatever is read is written and read again as the same.
func stable[T comparable](t *testing.T, input []byte) {
	t.Helper()
	var first, second T
	if Receive(bytes.NewReader(input), &first) != nil {
		return
	}
	var sent bytes.Buffer
	if err := errors.Join(Send(&sent, first), Receive(&sent, &second)); err != nil || first != second {
		t.Errorf("%+v became %+v, %v", first, second, err)
	}
}

func FuzzMachineMessages(f *testing.F) {
	f.Add(append([]byte{47, 0, 0, 0}, bytes.Repeat([]byte{7}, 47)...))
	f.Add([]byte{6, 0, 0, 0, 80, 0, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, input []byte) {
		stable[Resume](t, input)
		stable[Resumed](t, input)
		stable[Dial](t, input)
	})
}
