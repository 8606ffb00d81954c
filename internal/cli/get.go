package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) getCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "get SB",
		Short:             "Show a sandbox, without waking it",
		Example:           "  rouse get web --json | jq -r .status",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			sandbox, err := client.Get(ctx, args[0])
			if err != nil {
				return err
			}
			return printDetails(a, sandbox, sandboxRows(sandbox))
		}),
	}
}

func sandboxRows(s api.Sandbox) details {
	var rows details
	rows.add("ID", s.ID)
	rows.add("Name", s.Name)
	rows.add("Status", string(s.Status))
	rows.add("Reason", s.Reason)
	rows.add("Operation", s.OperationID)
	if s.Status == api.StatusParked {
		rows.add("Memory image", yesNo(s.HasMemory))
	}
	rows.add("Last wake", string(s.LastWake))
	rows.add("Template", s.Template)
	rows.add("Image", fmt.Sprintf("%s (%s)", s.Image, shortDigest(s.ImageDigest)))
	rows.add("Command", shellWords(s.Command))
	rows.add("CPUs", strconv.Itoa(s.CPUs))
	rows.add("Memory", s.Memory.String())
	rows.add("Runtime", s.Runtime)
	rows.add("Node", s.Node)
	for _, port := range s.Ports {
		rows.add("Port", port.String()+" "+port.URL)
	}
	rows.add("Idle TTL", withDeadline(s.IdleTTL, "parks", s.IdleDeadline))
	rows.add("TTL", withDeadline(s.TTL, "removed", s.ExpiresAt))
	rows.add("Env", sortedPairs(s.Env)...)
	rows.add("Label", sortedPairs(s.Labels)...)
	rows.add("Secrets", strings.Join(s.Secrets, ", "))
	if s.SecretsStale {
		rows.add("Secrets stale", "yes: rouse wake --redeliver-secrets delivers the current ones")
	}
	rows.add("Network", string(s.Network))
	rows.add("Address", s.Address)
	rows = slices.Concat(rows, networkRows(s.NetworkPolicy), automationRows(s.Hooks, s.SnapshotSchedule))
	if s.ParentID != "" {
		rows.add("Parent", s.ParentID)
		rows.add("Lineage", s.LineageID)
	}
	rows.add("Created", moment(s.CreatedAt))
	return rows
}

func withDeadline(ttl api.Duration, what string, deadline time.Time) string {
	if deadline.IsZero() {
		return ttl.String()
	}
	return fmt.Sprintf("%s, %s at %s", ttl, what, moment(deadline))
}

func (a *app) statsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "stats SB",
		Short:             "Show what a sandbox uses on the host, without waking it",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			stats, err := client.Stats(ctx, args[0])
			if err != nil {
				return err
			}
			var rows details
			rows.add("Status", string(stats.Status))
			rows.add("CPU time", fmt.Sprintf("%.2fs", stats.CPUSeconds))
			rows.add("Memory", stats.MemoryUsed.String())
			rows.add("Disk", stats.DiskUsed.String())
			rows.add("Memory image", stats.MemoryImageSize.String())
			rows.add("In flight", strconv.Itoa(stats.InFlight))
			return printDetails(a, stats, rows)
		}),
	}
}
