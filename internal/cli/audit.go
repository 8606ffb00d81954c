package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) auditCommand() *cobra.Command {
	var filter api.AuditFilter
	var since api.Duration
	cmd := &cobra.Command{
		Use:   "audit [SB]",
		Short: "Show who did what, and who was refused",
		Long: `Show the audit trail, oldest first: each change, exec, file transfer, tunnel and
export, and each request that was refused for its token. It needs the admin token.`,
		Example: `  rouse audit web --since 24h
  rouse audit --refused`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) (err error) {
			if len(args) == 1 {
				if filter.Sandbox, err = parseName(args[0]); err != nil {
					return usageErrorf("SB: %v", err)
				}
			}
			if since != 0 {
				filter.Since = time.Now().Add(-time.Duration(since))
			}
			filter.Limit = 1000
			var entries []api.AuditEntry
			for entry, err := range client.AllAudit(ctx, filter) {
				if err != nil {
					return err
				}
				entries = append(entries, entry)
			}
			return printList(a, entries, []string{"TIME", "TOKEN", "FROM", "ACTION", "RESULT", "SANDBOX", "REQUEST", "ON"}, auditRow)
		}),
	}
	valueFlag(cmd.Flags(), &since, "since", "only the last `DURATION`", api.ParseDuration)
	valueFlag(cmd.Flags(), &filter.TokenID, "token", "only what the token with this `ID` did; the admin token's is admin", parseName)
	cmd.Flags().BoolVar(&filter.Refused, "refused", false, "only what was refused or failed")
	return cmd
}

func auditRow(e api.AuditEntry) []string {
	result := string(e.Code)
	if e.Status != 0 {
		result = cmp.Or(result, strconv.Itoa(e.Status))
	}
	on := strings.TrimSpace(e.Path + " " + e.Object)
	if e.Skipped > 0 {
		on += fmt.Sprintf(" (after %d more)", e.Skipped)
	}
	return []string{e.Time.Local().Format(time.DateTime), e.TokenID, e.From, e.Action, result, e.SandboxID, e.RequestID, on}
}
