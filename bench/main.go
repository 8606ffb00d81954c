// Command bench times Rouse beside plain QEMU, runsc and OpenSSH, taking turns on the
// same guest and the same work. Its arguments select the rows whose names start
// with them; docs/performance.md describes each row.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/internal/testbed"
)

func main() {
	samples := flag.Int("n", 0, "samples for each row, if not its own number")
	output := flag.String("o", "bench/out/results.json", "where to write the results")
	runtime := flag.String("runtime", "both", "run the rows on `both|microvm|gvisor`")
	flag.Parse()
	selected, err := choose(rows(), flag.Args())
	if err == nil {
		isolate(selected)
		err = errors.Join(run(selected, *runtime, *samples, *output), testbed.Cleanup())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(selected []row, runtime string, samples int, output string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	trials, err := onRuntimes(ctx, selected, runtime)
	if err != nil {
		return err
	}
	lab, err := newLab(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.close()) }()

	var results []result
	var failed error
	printHeader(os.Stdout)
	for _, row := range trials {
		if samples > 0 {
			row.samples = samples
		}
		r, err := row.measure(ctx, lab)
		if err != nil {
			// The other rows are still worth their time.
			failed = errors.Join(failed, fmt.Errorf("%s on %s: %w", row.name, row.runtime, err))
			fmt.Println(row.name, "failed")
			if ctx.Err() != nil {
				break
			}
			continue
		}
		r.print(os.Stdout)
		results = append(results, r)
	}
	return errors.Join(failed, writeResults(output, results))
}

func choose(all []row, prefixes []string) ([]row, error) {
	var names []string
	for _, row := range all {
		names = append(names, row.name)
	}
	for _, prefix := range prefixes {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) }) {
			return nil, fmt.Errorf("no row starts with %q; there are %s", prefix, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(all, func(r row) bool {
		return len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(r.name, prefix) })
	}), nil
}
