package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor/keeper"
)

// maxSpares is the most VMMs that a server keeps ready for no sandbox yet.
const maxSpares = 8

var (
	stateKey = regexp.MustCompile(`/sandboxes/states/([a-z0-9]+)`)
	// unfinished matches the paths that work in progress has in a data folder.
	unfinished = regexp.MustCompile(`/images/tmp/|/\.[^/]+$|\.(temp|new)$|/scratch-[0-9]+$`)
)

// Audit waits until a server that is left alone is in order, and otherwise says what is not:
// every operation has ended, the reservations are those of the running sandboxes, each of
// those has its VMM, the helpers are up, and no process or file belongs to nothing.
func (s *Server) Audit(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, Limit/3)
	defer cancel()
	var faults error
	if Poll(limited, func() (bool, error) { faults = s.audit(ctx); return faults == nil, nil }) != nil {
		return fmt.Errorf("the server is not in order: %w", faults)
	}
	return nil
}

// census is what the API says that a server has.
type census struct {
	running, disks int
	reserved       api.Resources
	// owners are the IDs of the sandboxes and snapshots.
	owners []string
}

func (s *Server) audit(ctx context.Context) error {
	c, err := s.census(ctx)
	info, infoErr := s.Client.Info(ctx)
	metrics, metricsErr := s.Metrics(ctx)
	switch err = errors.Join(err, infoErr, metricsErr); {
	case err != nil:
		return err
	case metrics["rouse_operations_in_flight"]+metrics["rouse_held_requests"] > 0:
		return errors.New("an operation or a held request has not ended")
	case info.Reserved != c.reserved:
		return fmt.Errorf("%+v is reserved, and the running sandboxes have %+v", info.Reserved, c.reserved)
	case !info.RedisUp || info.Egress != api.EgressUp:
		return fmt.Errorf("a helper is down: %+v", info)
	case int(metrics["rouse_egress_attached_nics"]) < c.running:
		return fmt.Errorf("%v of %d NICs are attached", metrics["rouse_egress_attached_nics"], c.running)
	}
	return errors.Join(s.auditProcesses(c), s.auditFiles(c))
}

func (s *Server) census(ctx context.Context) (c census, err error) {
	for box, err := range s.Client.AllSandboxes(ctx, api.SandboxFilter{}) {
		if err != nil {
			return c, err
		}
		stats, statsErr := s.Client.Stats(ctx, box.ID)
		snapshots, err := s.Client.Snapshots(ctx, box.ID)
		switch err = errors.Join(err, statsErr); {
		case err != nil:
			return c, err
		case box.OperationID != "" || !slices.Contains([]api.Status{api.StatusRunning, api.StatusParked, api.StatusFailed}, box.Status):
			return c, fmt.Errorf("%s is %s, with the operation %q", box.ID, box.Status, box.OperationID)
		case box.Status == api.StatusRunning:
			c.running, c.reserved = c.running+1, api.Resources{CPUs: c.reserved.CPUs + box.CPUs, Memory: c.reserved.Memory + box.Memory}
		}
		c.owners, c.disks = append(c.owners, box.ID), c.disks+len(snapshots)
		if _, err := os.Stat(s.statePath(box.ID)); err == nil || stats.DiskUsed > 0 || box.Status != api.StatusFailed {
			c.disks++
		}
		for _, snapshot := range snapshots {
			c.owners = append(c.owners, snapshot.ID)
		}
	}
	return c, nil
}

func (s *Server) statePath(names ...string) string {
	return filepath.Join(s.Data, "sandboxes", "states", filepath.Join(names...))
}

// StateOf returns the key of the stored state that a VMM runs. It is empty for a spare.
func StateOf(vmm int) string {
	proc, _ := procfs.NewProc(vmm)
	paths, _ := proc.FileDescriptorTargets()
	if match := stateKey.FindStringSubmatch(strings.Join(paths, "\n")); match != nil {
		return match[1]
	}
	return ""
}

func (s *Server) auditProcesses(c census) (err error) {
	if redis, egress := s.Redis(), s.Egress(); len(redis) != 1 || len(egress) != 1 {
		return fmt.Errorf("the processes of Redis are %v, and of the egress daemon %v", redis, egress)
	}
	children := map[int]bool{}
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if stat, statErr := proc.Stat(); statErr == nil && stat.PPID == s.PID() {
			if children[proc.PID] = true; stat.State == "Z" {
				err = errors.Join(err, fmt.Errorf("process %d (%s) is not reaped", proc.PID, stat.Comm))
			}
		}
	}
	running, spares, taken := 0, 0, map[string]bool{}
	for _, pid := range slices.Concat(s.processes("qemu-system"), s.processes(keeper.Name), s.processes("roused")) {
		key := StateOf(pid)
		mark, _ := os.ReadFile(s.statePath(key, "mark"))
		switch {
		case pid == s.PID():
			continue
		case key == "" && children[pid] && spares < maxSpares:
			spares++
		case !taken[key] && string(mark) == "R":
			running++
		case !taken[key] && string(mark) == "P": // in the warm cache
		default:
			err = errors.Join(err, fmt.Errorf("process %d is an orphan, with the state %q marked %q", pid, key, mark))
		}
		taken[key] = true
	}
	if running != c.running {
		err = errors.Join(err, fmt.Errorf("%d VMMs run for %d sandboxes", running, c.running))
	}
	return err
}

func (s *Server) auditFiles(c census) error {
	// After an upgrade a disk is not named for its owner, so they are counted.
	if states, err := os.ReadDir(s.statePath()); err != nil || len(states) != c.disks {
		return errors.Join(err, fmt.Errorf("the states %v are stored for the %d disks of %v", states, c.disks, c.owners))
	}
	journals := filepath.Join(s.Data, "controller", "journal")
	return filepath.WalkDir(s.Data, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (unfinished.MatchString(path[len(s.Data):]) || filepath.Dir(path) == journals && !slices.Contains(c.owners, entry.Name())) {
			err = fmt.Errorf("%s is an orphan", path)
		}
		return err
	})
}

// Metrics reads the server's metrics. Each is under its name with its labels, as they are printed.
func (s *Server) Metrics(ctx context.Context) (map[string]float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.API+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.Token)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	metrics := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			metrics[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
		}
	}
	return metrics, err
}
