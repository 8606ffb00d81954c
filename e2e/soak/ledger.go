package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// maxShown is how many failures are printed.
const maxShown = 20

// outage is a time in which work may fail, or a sandbox lose its memory, or both.
type outage struct {
	// box is empty for all sandboxes, and until is zero while it lasts.
	box               string
	from, until       time.Time
	failsWork, reboot bool
}

// ledger has the counts of a run, and tells the failures that a kill explains from the others.
type ledger struct {
	mu       sync.Mutex
	counts   map[string]int
	outages  []*outage
	failures int
}

func (l *ledger) add(name string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[name] += n
}

// begin starts an outage, and returns what ends it that long from then.
func (l *ledger) begin(o outage) (end func(after time.Duration)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o.from, l.outages = time.Now(), append(l.outages, &o)
	return func(after time.Duration) {
		l.mu.Lock()
		defer l.mu.Unlock()
		o.until = time.Now().Add(after)
	}
}

// met reports whether a sandbox has had such an outage at any moment since then.
func (l *ledger) met(box string, since time.Time, such func(*outage) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.outages, func(o *outage) bool {
		return (o.box == "" || o.box == box) && (o.until.IsZero() || !o.until.Before(since)) && such(o)
	})
}

// done counts work on a sandbox that began then. If that has failed, a kill must explain it.
func (l *ledger) done(what, box string, since time.Time, err error) (succeeded bool) {
	switch {
	case err == nil:
		l.add(what, 1)
	case l.met(box, since, func(o *outage) bool { return o.failsWork }):
		l.add(what+" that met a kill and failed", 1)
	default:
		l.check(fmt.Errorf("one of the %s of %s, after %s: %w", what, box, time.Since(since).Round(time.Millisecond), err))
	}
	return err == nil
}

// check fails the run if err is not nil.
func (l *ledger) check(err error) {
	if err == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failures++; l.failures <= maxShown {
		fmt.Printf("%s FAILED: %v\n", time.Now().Format("15:04:05.000"), err)
	}
}

// report prints the counts of a run that was this part of the full length.
func (l *ledger) report(part float64) (err error) {
	for _, name := range slices.Sorted(maps.Keys(l.counts)) {
		fmt.Printf("%9d %s\n", l.counts[name], name)
	}
	fmt.Printf("%9d failures that no kill explains\n", l.failures)
	for name, floor := range map[string]float64{"requests": minRequests * part, "wakes": minWakes * part, "forks": 1, "policy writes": 1} {
		if float64(l.counts[name]) < floor {
			err = errors.Join(err, fmt.Errorf("%d %s are fewer than %.0f", l.counts[name], name, floor))
		}
	}
	if l.failures > 0 {
		err = errors.Join(err, fmt.Errorf("%d failures", l.failures))
	}
	return err
}
