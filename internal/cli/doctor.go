package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/locate"
	"github.com/rouse-vm/rouse/internal/version"
)

const doctorTimeout = 10 * time.Second

type verdict string

const (
	verdictOK      verdict = "ok"
	verdictWarning verdict = "warning"
	verdictProblem verdict = "problem"
)

// finding is the outcome of one check.
type finding struct {
	Check  string  `json:"check"`
	Status verdict `json:"status"`
	Detail string  `json:"detail"`
	Fix    string  `json:"fix,omitempty"`
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and the server, and say how to fix each problem",
		Long: `Check that this machine can run sandboxes and that the server is well. With a server
on another machine, only the server is checked. It exits with 1 on a problem, and
with 0 on warnings alone, such as that no roused is running yet.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), doctorTimeout, fmt.Errorf("no answer in %s", doctorTimeout))
			defer cancel()
			return a.printFindings(a.examine(ctx))
		},
	}
}

func (a *app) examine(ctx context.Context) []finding {
	client, err := a.client()
	if errors.Is(err, locate.ErrNoServer) {
		return append(localFindings(ctx), finding{"server", verdictWarning, locate.ErrNoServer.Error(), "start roused, or set ROUSE_API and ROUSE_TOKEN"})
	}
	if err != nil {
		return append(localFindings(ctx), finding{"server", verdictProblem, err.Error(), "correct ROUSE_API and ROUSE_TOKEN, or unset both"})
	}
	var findings []finding
	if isLoopback(client.URL()) {
		findings = localFindings(ctx)
	}
	info, err := client.Info(ctx)
	switch {
	case api.CodeOf(err) == api.CodeUnauthorized:
		return append(findings, finding{"server", verdictProblem, client.URL() + " refuses the token", "set ROUSE_TOKEN to the content of admin.token in its data folder"})
	case err != nil:
		return append(findings, finding{"server", verdictProblem, err.Error(), "check that roused runs, and that ROUSE_API is its --api address"})
	}
	return append(findings, serverFindings(client.URL(), info)...)
}

func isLoopback(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(parsed.Hostname())
	return ip.IsLoopback() || parsed.Hostname() == "localhost"
}

func localFindings(ctx context.Context) []finding {
	findings := each(assets.Missing(), func(err error) finding {
		detail, _, _ := strings.Cut(err.Error(), ": run `rouse setup`")
		return finding{"set-up", verdictProblem, detail, "run `rouse setup`"}
	})
	if len(findings) == 0 {
		findings = append(findings, finding{Check: "set-up", Status: verdictOK, Detail: "QEMU, Redis, the guest kernel and BusyBox are there"})
	}
	if err := tryUserNamespace(ctx); err != nil {
		return append(findings, finding{"user namespaces", verdictProblem, "VMs cannot be confined: " + err.Error(), userNamespaceFix})
	}
	return append(findings, finding{Check: "user namespaces", Status: verdictOK, Detail: "this user can create them"})
}

func serverFindings(address string, info api.Info) []finding {
	server := finding{Check: "server", Status: verdictOK, Detail: fmt.Sprintf("roused %s at %s", info.Version, address)}
	if info.Version != version.String() {
		server.Status, server.Fix = verdictWarning, fmt.Sprintf("this rouse is %s: use the same version of both, and restart roused after an update", version.String())
	}
	runtime := finding{Check: "runtime", Status: verdictOK, Detail: info.Runtime.Name + ", " + info.Runtime.Accelerator}
	if info.Runtime.Detail != "" {
		runtime.Detail += ": " + info.Runtime.Detail
	}
	if info.Runtime.Accelerator == "emulated" {
		runtime.Status, runtime.Fix = verdictWarning, "guests work but are slow: "+info.Runtime.Faster
	} else if info.Runtime.Faster != "" {
		runtime.Detail += "; " + info.Runtime.Faster
	}
	redis := finding{Check: "redis", Status: verdictOK, Detail: "up"}
	if !info.RedisUp {
		redis = finding{"redis", verdictProblem, "down, so nothing parks for idleness", "see roused's log, and check the server that its --redis names"}
	}
	capacity := finding{Check: "capacity", Status: verdictOK, Detail: fmt.Sprintf("%d of %d vCPUs and %s of %s reserved",
		info.Reserved.CPUs, info.Capacity.CPUs, info.Reserved.Memory, info.Capacity.Memory)}
	if info.Reserved.CPUs >= info.Capacity.CPUs || info.Reserved.Memory >= info.Capacity.Memory {
		capacity.Status, capacity.Fix = verdictWarning, "park or remove sandboxes, or raise roused's --capacity-cpus and --capacity-memory"
	}
	return []finding{server, runtime, redis, egressFinding(info.Egress), capacity}
}

func (a *app) printFindings(findings []finding) error {
	var rows details
	for _, f := range findings {
		rows = append(rows, []string{string(f.Status), f.Check, f.Detail})
		if f.Fix != "" {
			rows = append(rows, []string{" ", " ", "fix: " + f.Fix})
		}
	}
	if err := printDetails(a, findings, rows); err != nil {
		return err
	}
	if slices.ContainsFunc(findings, func(f finding) bool { return f.Status == verdictProblem }) {
		return exitStatus(exitFailure)
	}
	return nil
}
