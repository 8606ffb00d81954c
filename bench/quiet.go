package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// settle is how long both sides must have been idle before either is timed.
const settle = 100 * time.Millisecond

// watched are the servers of the current row, whose spare VMMs awaitQuiet waits for.
var watched []*api.Client

func (r *rig) watch(client *api.Client) {
	watched = append(watched, client)
	r.undo = append(r.undo, func() error { watched = nil; return nil })
}

func makingSpares(client *api.Client) bool {
	info, err := client.Info(context.Background())
	return err == nil && info.Runtime.Spares.Pending > 0
}

// awaitQuiet keeps the tail of one side's work, such as replacing a spare VMM, out of
// the other's time. Guests that never go idle cost each sample a few seconds.
func awaitQuiet() {
	_ = testbed.Poll(context.Background(), func() (bool, error) { return !slices.ContainsFunc(watched, makingSpares), nil })
	for deadline := time.Now().Add(3 * time.Second); time.Now().Before(deadline); {
		before := childrenCPU()
		time.Sleep(settle)
		// The sum falls when a process ends, which is work too.
		if (childrenCPU() - before).Abs() < settle/6 {
			return
		}
	}
}

func childrenCPU() (sum time.Duration) {
	for _, pid := range testbed.Children(os.Getpid()) {
		sum += cpuTime(pid)
	}
	return sum
}
