package process

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A trickle is trickleReads reads of less than smallRead, each within quickGap of the last.
	trickleReads = 16
	smallRead    = 16 << 10
	quickGap     = 500 * time.Microsecond
	pacerRest    = time.Millisecond
)

// pacer keeps the agent from taking turns with an exec for every line that it
// writes. An emulated guest pays more for such a turn than for the line. Jobs are
// never paced, since a rest would hold up the requests that a server logs.
type pacer struct {
	last   time.Time
	streak int
	usual  int // the size of the last read before the rests began
}

// afterRead rests during a trickle, for as long as that makes the reads larger.
func (p *pacer) afterRead(size int) {
	futile := p.streak >= trickleReads && size < 2*p.usual
	if futile || size >= smallRead || time.Since(p.last) > quickGap {
		p.streak = 0
	} else if p.streak++; p.streak <= trickleReads {
		p.usual = size
	}
	if p.streak >= trickleReads {
		// This stops all goroutines. During a time.Sleep, each line would still wake the poller.
		rest := unix.NsecToTimespec(int64(pacerRest))
		_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&rest)), 0, 0)
	}
	p.last = time.Now()
}
