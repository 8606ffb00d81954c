package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/rouse-vm/rouse/internal/testbed"
)

const (
	busyPause = 20 * time.Millisecond
	// sleepyPeriod is long enough for an idle TTL of a second to run out.
	sleepyPeriod = 3 * time.Second
)

// tally is what a caller knows of its own counter in an app's memory. It sends one
// request at a time, so each answer shows whether all before it ran exactly once.
type tally struct {
	instance string
	count    int
	// doubtful counts the requests since the last answer. Each may or may not have run.
	doubtful int
}

// note takes an answer, and says what is wrong with it.
func (t *tally) note(instance string, count int, mayHaveRebooted bool) (err error) {
	if instance != t.instance {
		if t.instance != "" && !mayHaveRebooted {
			err = fmt.Errorf("its memory is lost: the app was %s, and is %s", t.instance, instance)
		}
		t.count = 0
	}
	if count <= t.count {
		err = fmt.Errorf("a request is lost: the count went from %d to %d", t.count, count)
	} else if count > t.count+t.doubtful+1 {
		err = fmt.Errorf("a request ran twice: the count went from %d to %d, with %d unanswered", t.count, count, t.doubtful)
	}
	*t = tally{instance: instance, count: count}
	return err
}

// call is one caller of a sandbox.
func (r *run) call(ctx context.Context, box string, caller int, sleepy bool) {
	var known tally
	var answered time.Time
	for wait := busyPause; r.pause(wait); {
		start := time.Now()
		text, err := r.post(ctx, box, fmt.Sprint("/tally?of=", caller))
		if sleepy {
			// They all come at once, and share a wake.
			wait = time.Until(time.Now().Truncate(sleepyPeriod).Add(sleepyPeriod))
		}
		var instance string
		var count int
		if err == nil {
			_, err = fmt.Sscan(text, &instance, &count)
		}
		if !r.done("requests", box, start, err) {
			known.doubtful++
			continue
		}
		if err := known.note(instance, count, r.met(box, answered, func(o *outage) bool { return o.reboot })); err != nil {
			r.check(fmt.Errorf("%s: %w", box, err))
		}
		answered = start
	}
}

// post uses a method that no HTTP client repeats by itself.
func (r *run) post(ctx context.Context, box, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL(box, testbed.AppPort)+path, nil)
	if err != nil {
		return "", err
	}
	reply, err := r.Do(request)
	if err == nil && reply.Status != http.StatusOK {
		err = fmt.Errorf("%d %s", reply.Status, reply.Body)
	}
	return reply.Body, err
}
