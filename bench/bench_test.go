package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func chosenNames(t *testing.T, only bool, patterns ...string) (names []string) {
	t.Helper()
	chosen, err := choose(rows(), patterns, only)
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range chosen {
		names = append(names, row.name)
	}
	return names
}

func TestANameSelectsItsRowAndItsCompanions(t *testing.T) {
	for name := range targets {
		if got := chosenNames(t, true, name); !slices.Equal(got, []string{name}) {
			t.Errorf("%s alone selects %v", name, got)
		}
		if got := chosenNames(t, false, name); len(got) != 1+len(companions[name]) {
			t.Errorf("%s selects %v", name, got)
		}
	}
	if got := chosenNames(t, false, "wake-warm-n*"); !slices.Equal(got, []string{"wake-warm-nginx", "wake-warm-node"}) {
		t.Errorf("a pattern selects %v", got)
	}
	if len(chosenNames(t, false, "headline"))+len(chosenNames(t, false, "others")) != len(rows()) {
		t.Error("headline and others do not share out the rows")
	}
	if _, err := choose(rows(), []string{"wake"}, false); err == nil || !strings.Contains(err.Error(), "wake-warm") {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var ours, baseline []time.Duration
	for n := range time.Duration(200) {
		ours, baseline = append(ours, (200-n)*time.Millisecond), append(baseline, 250*time.Millisecond)
	}
	want := result{Unit: "ms", Samples: 200, Ours: 100, OursP99: 198, Baseline: 250, BaselineP99: 250, Speedup: 2.5}
	if got := compare("ms", ours, baseline, percentile); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAMergeReplacesOnlyTheRowsThatRanAgain(t *testing.T) {
	dir := t.TempDir()
	for _, results := range [][]result{
		{{Name: "exec", Runtime: "microvm", Speedup: 11.1}, {Name: "exec", Runtime: "gvisor", Speedup: 22.2}},
		{{Name: "exec", Runtime: "gvisor", Speedup: 33.3}},
	} {
		if err := publish(filepath.Join(dir, "results.json"), results, true); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"results.json", "results.md", "results.svg"} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil && name == "results.svg" {
			err = xml.Unmarshal(content, new(struct{}))
		}
		if text := string(content); err != nil || !strings.Contains(text, "11.1") || strings.Contains(text, "22.2") || !strings.Contains(text, "33.3") {
			t.Errorf("%s: %v\n%s", name, err, text)
		}
	}
}
