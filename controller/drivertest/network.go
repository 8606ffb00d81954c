package drivertest

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// connecting leaves a program waiting on a host that never answers. The NIC ends in the test.
const connecting = `rm -f /dev/shm/ended; (nc 192.0.2.1 80; touch /dev/shm/ended) >/dev/null 2>&1 &`

const awaitEnd = `for n in $(seq 200); do [ -e /dev/shm/ended ] && break; sleep 0.05; done; ls /dev/shm/ended`

// plug connects to the guest's NIC.
func (b *Box) plug() net.Conn {
	b.t.Helper()
	conn, err := unixsock.Dial(b.Context(), b.Instance.NIC())
	b.Must(err)
	b.t.Cleanup(func() { _ = conn.Close() })
	b.Must(conn.SetDeadline(time.Now().Add(Patience)))
	return conn
}

// expectPacket fails the test unless the next frame is an IPv4 packet from the box's address.
func (b *Box) expectPacket(nic net.Conn) {
	b.t.Helper()
	var length uint32
	b.Must(binary.Read(nic, binary.BigEndian, &length))
	frame := make([]byte, min(length, 1<<16))
	_, err := io.ReadFull(nic, frame)
	b.Must(err)
	if len(frame) < 34 || binary.BigEndian.Uint16(frame[12:]) != 0x0800 || netip.AddrFrom4([4]byte(frame[26:])) != b.Address {
		b.t.Fatalf("the guest at %s sent % x", b.Address, frame)
	}
}

func networkFollowsParks(t *testing.T, b *Box) {
	t.Helper()
	b.Expect("cat /etc/resolv.conf; ip link show eth0 | grep -o 'mtu [0-9]*'", "nameserver 10.88.0.1\nmtu 65520")
	for _, depth := range []api.Depth{api.DepthWarm, api.DepthMemory, api.DepthWarm} {
		nic := b.plug()
		b.Shell(connecting)
		b.expectPacket(nic)
		b.Park()
		b.Must(nic.Close())
		if depth == api.DepthMemory {
			b.Driver.MakeRoom(0)
		}
		b.Start(depth)
		b.Expect(awaitEnd, "/dev/shm/ended")
	}
}

func copyHasOwnNetwork(t *testing.T, b *Box) {
	t.Helper()
	own := b.plug()
	b.Shell(connecting)
	b.expectPacket(own)
	child := b.Sibling()
	b.Must(b.Instance.Guest().Freeze(b.Context()))
	b.Must(b.Instance.Capture(b.Context(), child.Key, true, func() {}))
	b.Resume()
	child.Start(api.DepthMemory)
	child.Expect(awaitEnd, "/dev/shm/ended")
	nic := child.plug()
	child.Shell(connecting)
	child.expectPacket(nic)
	b.Expect("pidof nc | wc -w; ls /dev/shm", "2")
}

func withoutNIC(t *testing.T, b *Box) {
	t.Helper()
	b.Must(b.Instance.Stop())
	b.NIC = false
	b.Start(api.DepthCold)
	b.Expect(`sed -n "s/^ *\([a-z0-9]*\):.*/\1/p" /proc/net/dev`, "lo")
	b.Park()
	b.Start(api.DepthWarm)
	if path := b.Instance.NIC(); path != "" {
		t.Fatalf("it has a NIC at %s", path)
	}
}
