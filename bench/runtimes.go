package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/ignite"
)

// runscBaselines are the baselines of gVisor's rows, by those of the microVM's.
var runscBaselines = strings.NewReplacer(
	plainSave, "plain runsc checkpoint, synced", "QEMU save", "runsc checkpoint", "QEMU user networking", "runsc on the host's network", "QEMU", "runsc")

// hasGuest is false for the rows that time only the router or the egress daemon.
func (row row) hasGuest() bool {
	return !slices.ContainsFunc([]string{"router", "growth-router", "egress-connect", "egress-dns"}, func(prefix string) bool { return strings.HasPrefix(row.name, prefix) })
}

// onRuntimes repeats the rows for each runtime that is asked for and can run here.
func onRuntimes(ctx context.Context, rows []row, wanted string) (all []trial, err error) {
	if !slices.Contains([]string{"both", ignite.Name, gvisor.Name}, wanted) {
		return nil, fmt.Errorf("-runtime must be both, microvm or gvisor, not %q", wanted)
	}
	for _, row := range rows {
		if wanted != gvisor.Name {
			all = append(all, trial{row, ignite.Name})
		}
	}
	if wanted == ignite.Name {
		return all, nil
	}
	if err := gvisor.Check(ctx); err != nil && wanted == gvisor.Name {
		return nil, fmt.Errorf("gVisor: %w", err)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "bench: leaving out gVisor:", err)
		return all, nil
	}
	for _, row := range rows {
		if row.baselineName = runscBaselines.Replace(row.baselineName); row.hasGuest() {
			all = append(all, trial{row, gvisor.Name})
		}
	}
	return all, nil
}
