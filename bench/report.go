package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/ignite"
)

// result is an entry of results.json. Ours and Baseline are medians.
type result struct {
	Name         string  `json:"name"`
	Runtime      string  `json:"runtime"`
	Accelerator  string  `json:"accelerator"`
	Unit         string  `json:"unit"`
	Ours         float64 `json:"ours"`
	OursP99      float64 `json:"ours_p99"`
	Baseline     float64 `json:"baseline"`
	BaselineP99  float64 `json:"baseline_p99"`
	BaselineName string  `json:"baseline_name"`
	Speedup      float64 `json:"speedup"`
	Samples      int     `json:"samples"`
	// Note has what the columns cannot say.
	Note string `json:"note,omitempty"`
}

// Place is the heading that a result goes under.
func (r result) Place() string {
	switch r.Runtime {
	case ignite.Name:
		return fmt.Sprintf("microVM (%s)", r.Accelerator)
	case gvisor.Name:
		return "gVisor"
	default:
		return "No guest"
	}
}

// byPlace groups results, and keeps their order.
func byPlace(results []result) (groups [][]result) {
	for _, r := range results {
		at := slices.IndexFunc(groups, func(group []result) bool { return group[0].Place() == r.Place() })
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], r)
	}
	return groups
}

// tables is Markdown.
func tables(results []result) string {
	var text strings.Builder
	for _, group := range byPlace(results) {
		fmt.Fprintf(&text, "\n### %s\n\n", group[0].Place())
		text.WriteString("| Row | Samples | Unit | p50 | p99 | Baseline | Its p50 | Its p99 | Ratio | Target |\n|---|--:|---|--:|--:|---|--:|--:|--:|--:|\n")
		var notes []string
		for _, r := range group {
			fmt.Fprintf(&text, "| `%s` | %d | %s | %s | %s | %s | %s | %s | %s | %s |\n", r.Name, r.Samples, r.Unit,
				figure(r.Ours), figure(r.OursP99), r.BaselineName, figure(r.Baseline), figure(r.BaselineP99), figure(r.Speedup), figure(r.Target()))
			if r.Note != "" {
				notes = append(notes, fmt.Sprintf("- `%s`: %s.\n", r.Name, r.Note))
			}
		}
		if len(notes) > 0 {
			text.WriteString("\n" + strings.Join(notes, ""))
		}
	}
	return text.String()
}

// figure rounds to three digits, but not a whole number. Zero means that there is none.
func figure(value float64) string {
	switch {
	case value == 0:
		return ""
	case value >= 100:
		return strconv.FormatFloat(value, 'f', 0, 64)
	default:
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
}

// publish writes the results, and their tables and plot beside them.
func publish(path string, results []result, merge bool) (err error) {
	if merge {
		if results, err = withEarlier(path, results); err != nil {
			return err
		}
	}
	text, err := json.MarshalIndent(append([]result{}, results...), "", "  ")
	svg, plotErr := plot(results)
	if err := errors.Join(err, plotErr, os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	stem := strings.TrimSuffix(path, ".json")
	return errors.Join(os.WriteFile(path, append(text, '\n'), 0o644),
		os.WriteFile(stem+".md", []byte(tables(results)), 0o644), os.WriteFile(stem+".svg", svg, 0o644))
}

// withEarlier adds the results in a file whose rows were not run again.
func withEarlier(path string, results []result) ([]result, error) {
	var all []result
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return results, nil
	} else if err := cmp.Or(err, json.Unmarshal(text, &all)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, r := range results {
		if at := slices.IndexFunc(all, func(old result) bool { return old.Name == r.Name && old.Runtime == r.Runtime }); at >= 0 {
			all[at] = r
		} else {
			all = append(all, r)
		}
	}
	return all, nil
}
