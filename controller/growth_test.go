package controller_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// The collector lets the heap double, and the egress daemon has its own share, so a
// parked sandbox's 10 KiB leave the controller less than half of that.
func TestAParkedSandboxKeepsNoGoroutineAndLittleMemory(t *testing.T) {
	const batch, limit = 100, 4 << 10
	withRig(t, func(r *rig) {
		var heap [2]int64
		var goroutines [2]int
		for round := range heap {
			for n := range batch {
				name := fmt.Sprintf("parked-%d-%d", round, n)
				r.create(name, api.Settings{IdleTTL: duration(time.Hour), Ports: []api.Port{{Port: 80}}})
				_, err := r.Route(name)
				r.check(err)
				r.wantAnswer(name, "")
				r.park(name)
			}
			time.Sleep(time.Minute)
			r.driver.takeSteps()
			var stats runtime.MemStats
			// The second empties the pools.
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&stats)
			heap[round], goroutines[round] = int64(stats.HeapAlloc), runtime.NumGoroutine()
		}
		if each := (heap[1] - heap[0]) / batch; each > limit || goroutines[1] > goroutines[0] {
			t.Errorf("each parked sandbox keeps %d bytes, and %d of them keep %d goroutines", each, batch, goroutines[1]-goroutines[0])
		}
	})
}
