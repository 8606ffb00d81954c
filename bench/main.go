// Command bench times Rouse beside plain QEMU, runsc and OpenSSH, taking turns on the
// same guest and the same work. Its arguments are the names of rows, patterns such
// as wake-*, "headline" for the rows that have a target, or "others" for the rest.
// docs/performance.md describes each row.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/internal/testbed"
)

type options struct {
	samples                      int
	output, runtime, accelerator string
	only, merge                  bool
}

func main() {
	var o options
	flag.IntVar(&o.samples, "n", 0, "samples for each row, if not its own number")
	flag.StringVar(&o.output, "o", "bench/out/results.json", "where to write the results; the tables (.md) and the plot (.svg) go beside them")
	flag.StringVar(&o.runtime, "runtime", "both", "run the rows on `both|microvm|gvisor`")
	flag.StringVar(&o.accelerator, "accelerator", "auto", "run microVMs on `auto|kvm|emulated`; naming it saves the probe")
	flag.BoolVar(&o.only, "only", false, "run a named row without the rows that complete it")
	flag.BoolVar(&o.merge, "merge", false, "keep the earlier results of the rows that are not run")
	flag.Parse()
	selected, err := choose(rows(), flag.Args(), o.only)
	if err == nil {
		isolate(selected)
		err = errors.Join(run(selected, o), testbed.Cleanup())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(selected []row, o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	trials, err := onRuntimes(ctx, selected, o.runtime)
	if err != nil {
		return err
	}
	lab, err := newLab(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.close()) }()
	lab.accelerator = o.accelerator

	var results []result
	var failed error
	for _, row := range trials {
		if o.samples > 0 {
			row.samples = o.samples
		}
		start := time.Now()
		r, err := row.measure(ctx, lab)
		if err != nil {
			// The other rows are still worth their time.
			failed = errors.Join(failed, fmt.Errorf("%s on %s failed", row.name, row.runtime))
			fmt.Fprintf(os.Stderr, "%s on %s failed: %v\n", row.name, row.runtime, err)
			if ctx.Err() != nil {
				break
			}
			continue
		}
		fmt.Fprintf(os.Stderr, "%s on %s: %.2fx, measured in %.0f s\n", row.name, row.runtime, r.Speedup, time.Since(start).Seconds())
		results = append(results, r)
	}
	fmt.Print(tables(results))
	return errors.Join(failed, publish(o.output, results, o.merge))
}

func selects(pattern, name string) bool {
	_, headline := targets[name]
	matches, _ := path.Match(pattern, name)
	return matches || pattern == "headline" && headline || pattern == "others" && !headline
}

// choose returns the rows that match any of the patterns, or all if there are none.
func choose(all []row, patterns []string, only bool) ([]row, error) {
	if len(patterns) == 0 {
		return all, nil
	}
	var names, chosen []string
	for _, row := range all {
		names = append(names, row.name)
	}
	for _, pattern := range patterns {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !selects(pattern, name) })
		if len(matches) == 0 {
			return nil, fmt.Errorf("no row matches %q; there are %s", pattern, strings.Join(names, ", "))
		}
		if chosen = append(chosen, matches...); !only {
			chosen = append(chosen, companions[pattern]...)
		}
	}
	return slices.DeleteFunc(all, func(r row) bool { return !slices.Contains(chosen, r.name) }), nil
}
