package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

const (
	samplesOfARun = 120
	restTime      = 30 * time.Second
	// Under load a figure is flat if it ends within this part, plus the noise, of where it settled.
	flatPart, noise = 0.15, 16
	// restNoise is how many descriptors or goroutines more a server may have once all work is
	// gone. They are for its pool of connections to Redis, and those that ask for the figures.
	restNoise = 4
)

// sample has what the server's processes hold, by name.
type sample map[string]float64

func (r *run) sample(ctx context.Context) (sample, error) {
	r.process.Lock()
	defer r.process.Unlock()
	metrics, err := r.Metrics(ctx)
	if err != nil {
		return nil, err
	}
	s := sample{"roused, goroutines": metrics["go_goroutines"]}
	for name, pids := range map[string][]int{"roused": {r.PID()}, "rouse-egress": r.Egress(), "Redis": r.Redis()} {
		for _, pid := range pids {
			proc, _ := procfs.NewProc(pid)
			status, statusErr := proc.NewStatus()
			if descriptors, err := proc.FileDescriptorsLen(); err == nil && statusErr == nil {
				s[name+", descriptors"], s[name+", MiB of memory"] = float64(descriptors), float64(status.RssAnon)/float64(api.MiB)
			}
		}
	}
	return s, nil
}

// watch takes samples for the length of the run.
func (r *run) watch(ctx context.Context, length time.Duration) (samples []sample) {
	for end := time.Now().Add(length); time.Now().Before(end) && ctx.Err() == nil; time.Sleep(length / samplesOfARun) {
		s, err := r.sample(ctx)
		r.check(err)
		samples = append(samples, s)
	}
	return samples
}

// judge compares the last quarter of a run with the second. In the first, pools and heaps fill.
func judge(samples []sample) (err error) {
	quarter := len(samples) / 4
	if quarter == 0 {
		return errors.New("there are too few samples")
	}
	fmt.Printf("%-30s %12s %12s\n", "median of", "2nd quarter", "4th quarter")
	for _, name := range slices.Sorted(maps.Keys(samples[0])) {
		early, late := median(samples[quarter:2*quarter], name), median(samples[3*quarter:], name)
		fmt.Printf("%-30s %12.0f %12.0f\n", name, early, late)
		if late > early*(1+flatPart)+noise {
			err = errors.Join(err, fmt.Errorf("%s grew from %.0f to %.0f", name, early, late))
		}
	}
	return err
}

func median(samples []sample, name string) float64 {
	var values []float64
	for _, s := range samples {
		if value, taken := s[name]; taken {
			values = append(values, value)
		}
	}
	if slices.Sort(values); len(values) == 0 {
		return 0
	}
	return values[len(values)/2]
}

// atRest removes every sandbox. That must give back the descriptors and goroutines that were
// not there before, which shows a leak that the load would hide.
func (r *run) atRest(ctx context.Context, before sample) (now sample, err error) {
	for box, err := range r.Client.AllSandboxes(ctx, api.SandboxFilter{}) {
		if err == nil {
			_, err = r.Await(r.Client.Remove(ctx, box.ID, ""))
		}
		if err != nil {
			return nil, err
		}
	}
	if err := r.Audit(ctx); err != nil {
		return nil, err
	}
	err = testbed.Poll(ctx, func() (bool, error) {
		info, err := r.Client.Info(ctx)
		return info.Runtime.Spares.Pending == 0, err
	})
	if err != nil {
		return nil, fmt.Errorf("wait for the spare VMMs: %w", err)
	}
	var leaks error
	limited, cancel := context.WithTimeout(ctx, restTime)
	defer cancel()
	err = testbed.Poll(limited, func() (_ bool, err error) {
		r.HTTP.CloseIdleConnections()
		r.Client.Close()
		now, err = r.sample(ctx)
		leaks = nil
		for name, value := range before {
			if !strings.HasSuffix(name, "memory") && now[name] > value+restNoise {
				leaks = errors.Join(leaks, fmt.Errorf("with no sandbox, %s went from %.0f to %.0f", name, value, now[name]))
			}
		}
		return leaks == nil, err
	})
	if before != nil {
		fmt.Printf("With no sandbox, roused had %.0f goroutines and %.0f descriptors before, and has %.0f and %.0f.\n",
			before["roused, goroutines"], before["roused, descriptors"], now["roused, goroutines"], now["roused, descriptors"])
	}
	if leaks != nil {
		proc, _ := procfs.NewProc(r.PID())
		open, _ := proc.FileDescriptorTargets()
		return now, fmt.Errorf("%w\nroused has open: %s", leaks, open)
	}
	return now, err
}
