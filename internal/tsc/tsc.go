// Package tsc measures the CPU's time-stamp counter. An emulated guest reads the
// host's counter, and is told its rate because it cannot measure it reliably.
package tsc

import (
	"math"
	"time"
)

func read() uint64

// KHz measures the counter's rate, to a few parts in a million. It takes 50 ms.
func KHz() int64 {
	startTicks, start := sample()
	time.Sleep(50 * time.Millisecond)
	endTicks, end := sample()
	return int64(math.Round(float64(endTicks-startTicks) / end.Sub(start).Seconds() / 1000))
}

// sample reads both clocks, and keeps the attempt that was disturbed least.
func sample() (ticks uint64, at time.Time) {
	tightest := uint64(math.MaxUint64)
	for range 100 {
		before, now, after := read(), time.Now(), read()
		if after-before < tightest {
			tightest, ticks, at = after-before, before+(after-before)/2, now
		}
	}
	return ticks, at
}
