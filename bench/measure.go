package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// warmUps are samples that are not counted: they boot templates and fill caches.
	warmUps = 2
	// settle keeps the tail of one side's work out of the other's time.
	settle = 200 * time.Millisecond
)

// row is one comparison.
type row struct {
	name, baselineName string
	samples            int
	setUp              setUp
}

// trial is a row on one runtime.
type trial struct {
	row
	runtime string
}

// setUp readies both sides. What it starts ends with the rig.
type setUp func(ctx context.Context, r *rig) (ours, baseline sample, err error)

// sample does the work once, and returns the time of the part that counts.
type sample func() (time.Duration, error)

// timed runs the steps in turn, after a pause, and times them together.
func timed(steps ...func() error) (time.Duration, error) {
	time.Sleep(settle)
	start := time.Now()
	for _, step := range steps {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}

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
	// Note says what the figures are, if they are not times.
	Note string `json:"note,omitempty"`
}

func (row trial) measure(ctx context.Context, lab *lab) (_ result, err error) {
	rig := &rig{lab: lab, wanted: row.runtime}
	defer func() { err = errors.Join(err, rig.close()) }()
	ours, baseline, err := row.setUp(ctx, rig)
	if err != nil {
		return result{}, err
	}
	var times [2][]time.Duration
	for n := range warmUps + row.samples {
		for side, take := range []sample{ours, baseline} {
			took, err := take()
			if err := errors.Join(err, ctx.Err()); err != nil {
				return result{}, fmt.Errorf("%s: %w", []string{"Rouse", row.baselineName}[side], err)
			}
			if n >= warmUps {
				times[side] = append(times[side], took)
			}
		}
	}
	r := result{
		Name: row.name, Runtime: rig.runtime.Name, Accelerator: rig.runtime.Accelerator, Unit: "ms",
		Ours: percentile(times[0], 50), OursP99: percentile(times[0], 99),
		Baseline: percentile(times[1], 50), BaselineP99: percentile(times[1], 99),
		BaselineName: row.baselineName, Samples: row.samples,
	}
	r.Speedup = math.Round(100*r.Baseline/r.Ours) / 100
	if rig.amend != nil {
		rig.amend(&r)
	}
	return r, nil
}

// percentile is by nearest rank, in milliseconds.
func percentile(times []time.Duration, p int) float64 {
	rank := (p*len(times) + 99) / 100
	return float64(slices.Sorted(slices.Values(times))[rank-1].Microseconds()) / 1000
}

func printHeader(w io.Writer) {
	fmt.Fprintf(w, "%-19s %-9s %3s %8s %8s %9s %8s %8s  %s\n", "times in ms", "on", "n", "p50", "p99", "base p50", "p99", "speedup", "baseline")
}

func (r result) print(w io.Writer) {
	fmt.Fprintf(w, "%-19s %-9s %3d %8.1f %8.1f %9.1f %8.1f %7.2fx  %s\n",
		r.Name, strings.Replace(r.Accelerator, "native", r.Runtime, 1), r.Samples, r.Ours, r.OursP99, r.Baseline, r.BaselineP99, r.Speedup, r.BaselineName)
	if r.Note != "" {
		fmt.Fprintf(w, "  (%s)\n", r.Note)
	}
}

func writeResults(path string, results []result) error {
	text, err := json.MarshalIndent(results, "", "  ")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
