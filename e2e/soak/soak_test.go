package main

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestATallyFindsLostAndRepeatedRequests(t *testing.T) {
	for _, c := range []struct {
		instance        string
		count, doubtful int
		rebooted        bool
		want            string
	}{
		{"a", 6, 0, false, ""}, {"a", 7, 1, false, ""}, {"b", 1, 0, true, ""},
		{"a", 7, 0, false, "twice"}, {"a", 8, 1, false, "twice"}, {"b", 2, 0, true, "twice"},
		{"a", 5, 1, true, "request is lost"}, {"b", 1, 0, false, "memory is lost"},
	} {
		known := tally{"a", 5, c.doubtful}
		if err := known.note(c.instance, c.count, c.rebooted); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestAKillExplainsOnlyTheWorkThatMetIt(t *testing.T) {
	l, failure := ledger{counts: map[string]int{}}, errors.New("no answer")
	start := time.Now()
	l.begin(outage{box: "killed", failsWork: true})(0)
	if l.done("requests", "killed", start, failure); l.failures != 0 {
		t.Error("work in flight was not excused")
	}
	l.done("requests", "other", start, failure)
	l.done("requests", "killed", time.Now().Add(time.Millisecond), failure)
	if err := l.report(1); l.failures != 2 || !strings.Contains(err.Error(), "0 wakes are fewer than 1000") {
		t.Errorf("there are %d failures, and %v", l.failures, err)
	}
}

func TestGrowthFailsARunAndAWarmUpDoesNot(t *testing.T) {
	var leaking, warming []sample
	for i := range 100 {
		leaking, warming = append(leaking, sample{"x": float64(50 + i)}), append(warming, sample{"x": float64(10 * min(i, 20))})
	}
	if leak, warm := judge(leaking), judge(warming); leak == nil || warm != nil {
		t.Errorf("a leak gave %v, and a warm-up %v", leak, warm)
	}
}
