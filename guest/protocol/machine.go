package protocol

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"
)

// Identity is what tells one sandbox from its copies.
type Identity struct {
	// Hostname is at most 63 bytes.
	Hostname string
	// Address is an IPv4 address.
	Address netip.Addr
}

// Resume is the first call to a guest that was frozen: the agent sets the clock,
// reseeds the kernel, takes the identity, and only then thaws the processes.
//
//	time in ns (8) | seed (32) | address (4) | host name
type Resume struct {
	Time time.Time
	Seed [32]byte
	Identity
}

const resumeFixed = 8 + 32 + 4

// MarshalBinary implements encoding.BinaryMarshaler.
func (r Resume) MarshalBinary() ([]byte, error) {
	if !r.Address.Is4() {
		return nil, errors.New("a sandbox's address must be IPv4")
	}
	b := binary.LittleEndian.AppendUint64(nil, uint64(r.Time.UnixNano()))
	b = append(b, r.Seed[:]...)
	b = append(b, r.Address.AsSlice()...)
	return append(b, r.Hostname...), nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (r *Resume) UnmarshalBinary(b []byte) error {
	if len(b) < resumeFixed {
		return errShort
	}
	r.Time = time.Unix(0, int64(binary.LittleEndian.Uint64(b)))
	r.Seed = [32]byte(b[8:])
	r.Address = netip.AddrFrom4([4]byte(b[40:]))
	r.Hostname = string(b[resumeFixed:])
	return nil
}

// Resumed answers Resume.
//
//	version (1) | booted (1)
type Resumed struct {
	Version byte
	// Booted is whether the guest has its root file system mounted.
	Booted bool
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (r Resumed) MarshalBinary() ([]byte, error) {
	if r.Booted {
		return []byte{r.Version, 1}, nil
	}
	return []byte{r.Version, 0}, nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (r *Resumed) UnmarshalBinary(b []byte) error {
	if len(b) < 2 {
		return errShort
	}
	r.Version, r.Booted = b[0], b[1] != 0
	return nil
}

// Dial asks for a connection to a port on the guest's loopback.
//
//	port (2) | wait in ms (4)
type Dial struct {
	Port uint16
	// Wait is how long the agent waits for the port to listen.
	Wait time.Duration
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (d Dial) MarshalBinary() ([]byte, error) {
	b := binary.LittleEndian.AppendUint16(nil, d.Port)
	return binary.LittleEndian.AppendUint32(b, uint32(max(d.Wait, 0).Milliseconds())), nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (d *Dial) UnmarshalBinary(b []byte) error {
	if len(b) < 6 {
		return errShort
	}
	d.Port = binary.LittleEndian.Uint16(b)
	d.Wait = time.Duration(binary.LittleEndian.Uint32(b[2:])) * time.Millisecond
	return nil
}

var errShort = errors.New("the message is too short")
