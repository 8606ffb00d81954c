package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// warmUps are samples that are not counted: they boot templates and fill caches.
const warmUps = 1

// row is one comparison.
type row struct {
	name, baselineName string
	samples            int
	method             method
}

// method measures a row. What it starts ends with the rig.
type method interface {
	measure(ctx context.Context, r *rig, samples int) (result, error)
}

// trial is a row on one runtime.
type trial struct {
	row
	runtime string
}

func (row trial) measure(ctx context.Context, lab *lab) (_ result, err error) {
	rig := &rig{lab: lab, wanted: row.runtime}
	defer func() { err = errors.Join(err, rig.close(err != nil)) }()
	r, err := row.method.measure(ctx, rig, row.samples)
	r.Name, r.BaselineName, r.Runtime, r.Accelerator = row.name, row.baselineName, rig.runtime.Name, rig.runtime.Accelerator
	if err == nil && rig.amend != nil {
		rig.amend(&r)
	}
	return r, err
}

// setUp is the usual method: it readies two sides, which then take turns at being timed.
type setUp func(ctx context.Context, r *rig) (ours, baseline sample, err error)

// sample does the work once, and returns the time of the part that counts.
type sample func() (time.Duration, error)

func (s setUp) measure(ctx context.Context, r *rig, samples int) (result, error) {
	ours, baseline, err := s(ctx, r)
	if err != nil {
		return result{}, err
	}
	times, err := alternate(ctx, warmUps+samples, ours, baseline)
	if err != nil {
		return result{}, err
	}
	return compare("ms", times[0][warmUps:], times[1][warmUps:], percentile), nil
}

// alternate takes n samples of each side, in turn.
func alternate[T any](ctx context.Context, n int, ours, baseline func() (T, error)) (taken [2][]T, err error) {
	for range n {
		for side, take := range []func() (T, error){ours, baseline} {
			value, err := take()
			if err := errors.Join(err, ctx.Err()); err != nil {
				return taken, fmt.Errorf("%s: %w", []string{"Rouse", "the baseline"}[side], err)
			}
			taken[side] = append(taken[side], value)
		}
	}
	return taken, nil
}

// compare sums up samples of which less is better. at gives a percentile of them, in the unit.
func compare[T any](unit string, ours, baseline []T, at func([]T, int) float64) result {
	r := result{
		Unit: unit, Samples: len(ours),
		Ours: at(ours, 50), OursP99: at(ours, 99), Baseline: at(baseline, 50), BaselineP99: at(baseline, 99),
	}
	if r.Ours > 0 {
		r.Speedup = math.Round(100*r.Baseline/r.Ours) / 100
	}
	return r
}

// percentile is in milliseconds.
func percentile(times []time.Duration, p int) float64 {
	return float64(nearestRank(times, p).Microseconds()) / 1000
}

// megabytes is a percentile of sizes in bytes.
func megabytes(sizes []int64, p int) float64 { return float64(nearestRank(sizes, p)/1000) / 1000 }

func nearestRank[T ~int64](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[(p*len(values)+99)/100-1]
}

// timed runs the steps in turn, once all else has settled, and times them together.
func timed(steps ...func() error) (time.Duration, error) {
	return timedTo(func() (time.Time, error) { return time.Now(), nil }, steps...)
}

// fetch makes a request, and returns when the first byte of its response came.
type fetch func() (time.Time, error)

// timedTo is timed up to the first byte of a request that follows the steps.
func timedTo(request fetch, steps ...func() error) (time.Duration, error) {
	awaitQuiet()
	start := time.Now()
	for _, step := range steps {
		if err := step(); err != nil {
			return 0, err
		}
	}
	end, err := request()
	return end.Sub(start), err
}

// step is a fetch whose time does not matter.
func (f fetch) step() error {
	_, err := f()
	return err
}

// together makes requests at once, and returns the last of their first bytes.
func together(requests []fetch) fetch {
	return func() (time.Time, error) {
		times := make(chan time.Time, len(requests))
		err := each(requests, func(request fetch) error {
			at, err := request()
			times <- at
			return err
		})
		var last time.Time
		for range requests {
			if at := <-times; at.After(last) {
				last = at
			}
		}
		return last, err
	}
}
