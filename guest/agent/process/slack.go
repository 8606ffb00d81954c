package process

import (
	"os"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// While the agent makes system calls, the Go runtime's monitor thread naps 20 µs at
// a time, which doubles what an exec or a file costs an emulated guest. Timer slack
// lets the kernel stretch those naps.
const (
	monitorSlack = 2 * time.Millisecond
	defaultSlack = 50 * time.Microsecond
	// emulatedSlack is the kernel's default, scaled to an emulated CPU. There a timer
	// that fires alone takes longer than the 50 µs that it is meant to be exact to.
	emulatedSlack = time.Millisecond
)

// calmMonitor gives monitorSlack to the first thread that the runtime started.
// If it fails, the agent is only slower.
func calmMonitor() {
	threads, _ := os.ReadDir("/proc/self/task")
	first := 0
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil && id != os.Getpid() && (first == 0 || id < first) {
			first = id
		}
	}
	_ = os.WriteFile("/proc/"+strconv.Itoa(first)+"/timerslack_ns", strconv.AppendInt(nil, int64(monitorSlack), 10), 0)
}

// withDefaultSlack keeps a child from inheriting monitorSlack, as the threads that
// the monitor starts do, or the scheduling policy that the agent has under load.
func withDefaultSlack(fork func() (int, error)) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	slack := defaultSlack
	if os.Getenv(protocol.EmulatedEnv) != "" {
		var priority int32
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, unix.SCHED_NORMAL, uintptr(unsafe.Pointer(&priority)))
		slack = emulatedSlack
	}
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0)
	return fork()
}
