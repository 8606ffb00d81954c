package agent

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// patientPasses is how many passes in a row may each serve one connection, before
// the crowd counts as gone.
const patientPasses = 8

var emulated = os.Getenv(protocol.EmulatedEnv) != ""

// crowd keeps the agent from interrupting an app for each answer, while several are due.
// An emulator forgets all its address translations at every change of process, which
// costs more than a request. A thread under SCHED_BATCH waits until the app sleeps or
// its time slice ends, and then finds all the answers. A lone request is not delayed.
type crowd struct {
	served int     // the connections that have carried bytes in this pass
	left   int     // passes
	thread uintptr // that is under SCHED_BATCH, or 0
}

// adjust ends a pass.
func (c *crowd) adjust() {
	if c.served > 1 {
		c.left = patientPasses
	} else if c.left > 0 {
		c.left--
	}
	c.served = 0
	switch {
	case c.left > 0 && c.thread == 0 && emulated:
		c.thread = uintptr(unix.Gettid())
		c.schedule(unix.SCHED_BATCH)
	case c.left == 0 && c.thread != 0:
		c.schedule(unix.SCHED_NORMAL)
		c.thread = 0
	}
}

func (c *crowd) schedule(policy uintptr) {
	var priority int32
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, c.thread, policy, uintptr(unsafe.Pointer(&priority)))
}
