package egress

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/policy"
)

// lookBack is how many of the newest entries a verdict may be merged with, so
// that a program that loops over a few hosts does not fill the log.
const lookBack = 8

// verdictLog is one sandbox's newest verdicts, oldest first.
type verdictLog struct {
	mu      sync.Mutex
	entries []*loggedVerdict
}

type loggedVerdict struct {
	control.Entry
	total *atomic.Uint64 // nil if it is counted at the other end
}

func (s *sandbox) record(flow policy.Flow, verdict policy.Verdict) {
	s.log.add(control.Entry{Flow: flow, Verdict: verdict}, &s.d.verdicts)
}

func (s *sandbox) recordInbound(flow policy.Flow, verdict policy.Verdict) {
	s.log.add(control.Entry{Flow: flow, Verdict: verdict, Inbound: true}, &s.d.verdicts)
}

func (l *verdictLog) add(entry control.Entry, totals *tally) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var logged *loggedVerdict
	for i := len(l.entries) - 1; i >= max(len(l.entries)-lookBack, 0); i-- {
		if old := l.entries[i]; old.Flow == entry.Flow && old.Verdict == entry.Verdict && old.Inbound == entry.Inbound {
			logged, l.entries = old, slices.Delete(l.entries, i, i+1)
			break
		}
	}
	if logged == nil {
		if logged = (&loggedVerdict{Entry: entry}); !entry.Inbound {
			logged.total = totals.counter(entry)
		}
		if len(l.entries) == control.LogSize {
			l.entries = slices.Delete(l.entries, 0, 1)
		}
	}
	logged.Time = time.Now()
	logged.Count++
	if logged.total != nil {
		logged.total.Add(1)
	}
	l.entries = append(l.entries, logged)
}

func (l *verdictLog) read() []control.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := make([]control.Entry, len(l.entries))
	for i, logged := range l.entries {
		entries[i] = logged.Entry
	}
	return entries
}

// loggable returns a guest's name in normal spelling, or else a short quotation of
// it, which no policy allows.
func loggable(given string) string {
	if name, ok := policy.Name(given); ok {
		return name
	}
	return strconv.QuoteToASCII(given[:min(len(given), 80)])
}

// tally counts all sandboxes' verdicts by kind.
type tally struct {
	mu       sync.Mutex
	counters map[control.VerdictCount]*atomic.Uint64
}

func (t *tally) counter(entry control.Entry) *atomic.Uint64 {
	kind := control.VerdictCount{Protocol: entry.Protocol, Action: entry.Action, Reason: entry.Reason}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counters == nil {
		t.counters = map[control.VerdictCount]*atomic.Uint64{}
	}
	if t.counters[kind] == nil {
		t.counters[kind] = new(atomic.Uint64)
	}
	return t.counters[kind]
}

func (t *tally) read() (counts []control.VerdictCount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for kind, counter := range t.counters {
		kind.Count = counter.Load()
		counts = append(counts, kind)
	}
	return counts
}
