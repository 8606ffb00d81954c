package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/rouse-vm/rouse/internal/testbed"
)

// noticeTime is how long roused may take to find a VMM dead.
const noticeTime = 2 * time.Second

// kill ends one part every few seconds. Each of the four has its turn, in a random order.
func (r *run) kill(ctx context.Context, boxes []string, random *rand.Rand) {
	kills := []func(){
		func() { r.killRoused(ctx) },
		func() { r.killVMM(boxes[random.IntN(len(boxes))]) },
		// No work may fail of these two.
		func() { r.killAll("rouse-egress", r.Egress()) },
		func() { r.killAll("Redis", r.Redis()) },
	}
	for {
		for _, i := range random.Perm(len(kills)) {
			if !r.pause(time.Duration(1000+random.IntN(5000)) * time.Millisecond) {
				return
			}
			kills[i]()
		}
	}
}

func (r *run) killRoused(ctx context.Context) {
	r.process.Lock()
	defer r.process.Unlock()
	r.countWakes(ctx)
	defer r.begin(outage{failsWork: true})(0)
	r.Kill()
	r.check(r.Restart(ctx))
	r.add("kills of roused", 1)
}

func (r *run) killVMM(box string) {
	for _, pid := range r.VMMs() {
		if testbed.StateOf(pid) == box {
			defer r.begin(outage{box: box, failsWork: true, reboot: true})(noticeTime)
			r.killAll("a VMM", []int{pid})
		}
	}
}

func (r *run) killAll(name string, pids []int) {
	for _, pid := range pids {
		testbed.KillProcess(pid)
		r.add("kills of "+name, 1)
	}
}

// countWakes is called once for each roused, at its end.
func (r *run) countWakes(ctx context.Context) {
	metrics, err := r.Metrics(ctx)
	r.check(err)
	for _, depth := range []string{"warm", "memory", "cold"} {
		count := int(metrics[`rouse_wake_seconds_count{depth="`+depth+`"}`])
		r.add("wakes", count)
		r.add("wakes, "+depth, count)
	}
}
