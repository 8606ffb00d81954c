package nic

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

var ends = Ends{netip.MustParseAddrPort("10.88.0.2:4000"), netip.MustParseAddrPort("44.1.1.1:7")}

// acceptor takes every connection, and echoes every datagram.
type acceptor struct{ t *testing.T }

func (acceptor) Address() netip.Addr       { return ends.Guest.Addr() }
func (acceptor) Dropped(Fault, netip.Addr) {}

func (acceptor) Connect(r *Request) {
	if conn, err := r.Accept(); err == nil {
		conn.Reset()
	}
}

func (a acceptor) Datagram(n *NIC, d Datagram) {
	if d.Guest.Addr() != a.Address() || len(d.Payload) > MaxPayload {
		a.t.Errorf("got %d bytes from %s", len(d.Payload), d.Guest)
	}
	n.SendUDP(d.Ends, d.Payload)
}

func open(t *testing.T) (n *NIC, vmm net.Conn) {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	var pair [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "")
		if pair[i], err = net.FileConn(file); err != nil {
			t.Fatal(err)
		}
		file.Close()
	}
	n = New(pair[0].(*net.UnixConn), acceptor{t}, new(Counters))
	t.Cleanup(func() {
		n.Close()
		pair[1].Close()
	})
	return n, pair[1]
}

func TestAVMMThatReadsNothingCostsBoundedMemoryAndThenGetsWholeFrames(t *testing.T) {
	n, vmm := open(t)
	const size, overhead = 60000, header.EthernetMinimumSize + header.IPv4MinimumSize + header.UDPMinimumSize
	for range 1000 {
		n.SendUDP(ends, make([]byte, size))
	}
	queued := int(n.counters.ToGuest.Load())
	if queued < maxQueued/2 || queued > 2*maxQueued {
		t.Fatalf("%d bytes wait", queued)
	}
	var frames [2][lengthSize + overhead + size]byte
	for i := range queued / (overhead + size) {
		if _, err := io.ReadFull(vmm, frames[min(i, 1)][:]); err != nil || frames[min(i, 1)] != frames[0] {
			t.Fatalf("frame %d differs: %v", i, err)
		}
	}
}

func FuzzPackets(f *testing.F) {
	syn := make([]byte, header.IPv4MinimumSize+header.TCPMinimumSize)
	header.TCP(encodeIP(syn, header.TCPProtocolNumber, ends.Guest.Addr(), ends.Remote.Addr())).Encode(
		&header.TCPFields{SrcPort: 4000, DstPort: 7, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	first, second := quoteUDP(ends), quoteUDP(ends)
	first.SetFlagsFragmentOffset(header.IPv4FlagMoreFragments, 0)
	second.SetFlagsFragmentOffset(0, 8)
	f.Add(syn, []byte(quoteUDP(ends)))
	f.Add([]byte(first), []byte(second))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		n, _ := open(t)
		for _, packet := range [][]byte{a, b} {
			frame := append([]byte(ethernet), packet...)
			// With a wrong checksum, few inputs would get far.
			if ip := header.IPv4(frame[len(ethernet):]); ip.IsValid(len(ip)) {
				ip.SetChecksum(0)
				ip.SetChecksum(^ip.CalculateChecksum())
			}
			n.receive(frame)
		}
	})
}

func FuzzFrames(f *testing.F) {
	f.Add(bytes.Repeat(append([]byte("\x00\x00\x00\x2a"+ethernet), quoteUDP(ends)...), 2))
	f.Fuzz(func(t *testing.T, stream []byte) {
		n, vmm := open(t)
		go func() {
			_, _ = vmm.Write(stream)
			vmm.Close()
		}()
		if n.Run() == nil || n.counters.FromGuest.Load() > uint64(len(stream)) {
			t.Fatal("it read frames that were not sent")
		}
	})
}
