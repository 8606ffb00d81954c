package nic

import (
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// maxQueued bounds the frames that wait for a guest. Later ones are dropped.
const maxQueued = 4 << 20

// ethernet starts every frame: the MAC that all guests have, ours, and the type of IPv4.
const ethernet = "\x52\x54\x00\x00\x00\x02" + "\x52\x54\x00\x00\x00\x01" + "\x08\x00"

var queues = sync.Pool{New: func() any { return new([]byte) }}

// outbox writes frames to the VMM without ever making a sender wait, since a
// paused VMM reads nothing.
type outbox struct {
	socket *net.UnixConn
	raw    syscall.RawConn
	sent   *atomic.Uint64

	mu       sync.Mutex
	queue    *[]byte // nil when empty
	held     bool
	draining bool // a goroutine is waiting for room in the socket
}

func (o *outbox) open(socket *net.UnixConn, sent *atomic.Uint64) {
	o.socket, o.sent = socket, sent
	o.raw, _ = socket.SyscallConn() // fails only for a nil socket
	// The kernel grants what it can.
	_ = socket.SetWriteBuffer(1 << 20)
}

// send queues an IP packet of size bytes, all of which fill must write.
func (o *outbox) send(size int, fill func(packet []byte)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queue == nil {
		o.queue = queues.Get().(*[]byte)
	}
	if len(*o.queue) > maxQueued {
		return
	}
	frameSize := header.EthernetMinimumSize + size
	q := slices.Grow(*o.queue, lengthSize+frameSize)
	q = append(binary.BigEndian.AppendUint32(q, uint32(frameSize)), ethernet...)
	fill(q[len(q) : len(q)+size])
	*o.queue = q[:len(q)+size]
	o.sent.Add(uint64(frameSize))
	if !o.held {
		o.flush()
	}
}

func (o *outbox) hold(held bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.held = held; !held {
		o.flush()
	}
}

func (o *outbox) flush() {
	if o.queue == nil || o.draining {
		return
	}
	q, written := o.queue, 0
	o.queue = nil
	err := o.raw.Write(func(fd uintptr) bool {
		written, _ = syscall.Write(int(fd), *q)
		return true
	})
	if err != nil || written == len(*q) {
		recycle(q)
		return
	}
	o.draining = true
	go o.drain(q, max(written, 0))
}

func (o *outbox) drain(q *[]byte, from int) {
	for ; q != nil; from = 0 {
		// The reader learns of a broken socket too, and closes the NIC.
		_, _ = o.socket.Write((*q)[from:])
		recycle(q)
		o.mu.Lock()
		q, o.queue = o.queue, nil
		o.draining = q != nil
		o.mu.Unlock()
	}
}

func recycle(q *[]byte) {
	*q = (*q)[:0]
	queues.Put(q)
}
