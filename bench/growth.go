package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// The growth rows compare a node that has many parked sandboxes with one that has few.
const (
	manyParked = 10_000
	fewParked  = 100
	smallNode  = "100 parked"
)

// nodes are those two, many first. Rows share them, and each row starts them anew.
type nodes struct {
	servers [2]*testbed.Server
	runtime string
}

func (n *nodes) close() (err error) {
	for _, server := range n.servers {
		if server != nil {
			err = errors.Join(err, server.Close())
		}
	}
	*n = nodes{}
	return err
}

// The sandboxes of those nodes: one that can be woken, and the model of all the others.
const realName, modelName = "real", "model"

// startNodes returns a rig for each node. Neither has a guest running.
func (r *rig) startNodes(ctx context.Context) (many, few *rig, err error) {
	n := &r.lab.nodes
	if n.runtime != r.wanted {
		err, n.runtime = n.close(), r.wanted
	}
	var sides [2]*rig
	for i, parked := range []int{manyParked, fewParked} {
		side := &rig{lab: r.lab, wanted: r.wanted, Server: n.servers[i]}
		if err == nil && side.Server == nil {
			err = side.populate(ctx, parked)
			n.servers[i] = side.Server
		} else if err == nil {
			err = errors.Join(side.Restart(ctx), side.equip(ctx, small))
		}
		if err != nil {
			return nil, nil, err
		}
		r.undo = append(append(r.undo, side.Stop), side.undo...)
		sides[i], r.runtime = side, side.runtime
	}
	return sides[0], sides[1], nil
}

func (r *rig) populate(ctx context.Context, parked int) (err error) {
	if r.Server, err = testbed.Start(ctx, testbed.Options{Args: r.flags(noWarmCache)}); err != nil {
		return err
	}
	if err := r.equip(ctx, small); err != nil {
		return err
	}
	for _, name := range []string{realName, modelName} {
		request := r.request()
		request.Name, request.WaitPort = name, small.port
		request.IdleTTL, request.TTL = new(api.Duration(time.Hour)), new(api.Duration(24*time.Hour))
		if err := errors.Join(r.done(r.Client.Create(ctx, request, "")), r.park(ctx, name)); err != nil {
			return err
		}
	}
	return r.Multiply(ctx, modelName, parked-2)
}

// onBothNodes is a row whose sides take the same sample.
func onBothNodes(take func(ctx context.Context, node *rig) sample) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		many, few, err := r.startNodes(ctx)
		if err != nil {
			return nil, nil, err
		}
		return take(ctx, many), take(ctx, few), nil
	}
}

// routerOnBothNodes is the router's load, with its stand-in for a guest.
func routerOnBothNodes(ctx context.Context, r *rig) (ours, baseline sample, err error) {
	dir, err := os.MkdirTemp(r.lab.dir, "router-")
	if err != nil {
		return nil, nil, err
	}
	origin, err := r.startHostOrigin(dir)
	if err != nil {
		return nil, nil, err
	}
	var loads []*load
	for _, parked := range []int{manyParked, fewParked} {
		id, token, err := r.startStandIn(ctx, dir, origin)
		if err != nil {
			return nil, nil, err
		}
		wrk, err := wrkArgs(dir, id, token)
		model := api.CreateRequest{Name: modelName, Settings: api.Settings{Ports: []api.Port{{Port: small.port}}}}
		if err := errors.Join(err, r.done(r.Client.Create(ctx, model, "")), r.Multiply(ctx, modelName, parked-1)); err != nil {
			return nil, nil, err
		}
		loads = append(loads, &load{wrk: wrk, address: r.Listen, pid: r.PID()})
	}
	r.amend = inRequests(loads[0], loads[1])
	return loads[0].sample(ctx), loads[1].sample(ctx), nil
}

func wakeReal(ctx context.Context, node *rig) sample {
	return node.timeWakes(ctx, api.DepthMemory, nothing, nothing, realName)
}

// listPage is the mean of some full pages in a row. Each follows the last, and the first follows the end.
func listPage(ctx context.Context, node *rig) sample {
	const pages = 50
	var filter api.SandboxFilter
	return func() (time.Duration, error) {
		took, err := timed(func() error {
			for range pages {
				page, err := node.Client.List(ctx, filter)
				if err != nil || len(page.Items) != fewParked {
					return errors.Join(fmt.Errorf("a page had %d sandboxes", len(page.Items)), err)
				}
				filter.Cursor = page.Next
			}
			return nil
		})
		return took / pages, err
	}
}

// startUp ends when /healthz answers, which is asked every 25 ms.
func startUp(ctx context.Context, node *rig) sample {
	return func() (time.Duration, error) {
		if err := node.Stop(); err != nil {
			return 0, err
		}
		return timed(step(ctx, node.Restart))
	}
}

// idleCPU is the share of a core that roused and its children use while nothing is asked of them.
func idleCPU(ctx context.Context, r *rig, samples int) (result, error) {
	many, few, err := r.startNodes(ctx)
	if err != nil {
		return result{}, err
	}
	awaitQuiet()
	const window = 2 * time.Second
	var used [2][]time.Duration
	for range samples {
		before := [2]time.Duration{cpuTime(many.PID()), cpuTime(few.PID())}
		time.Sleep(window)
		used[0], used[1] = append(used[0], cpuTime(many.PID())-before[0]), append(used[1], cpuTime(few.PID())-before[1])
	}
	return compare("% of a core", used[0], used[1], func(used []time.Duration, p int) float64 {
		return 100 * float64(nearestRank(used, p)) / float64(window)
	}), ctx.Err()
}

// parkedMemory is the anonymous memory of roused and its children for each further parked
// sandbox. Both nodes first serve the same pages of the list, so that garbage counts too.
func parkedMemory(ctx context.Context, r *rig, samples int) (result, error) {
	const limit = 10 * api.KiB
	many, few, err := r.startNodes(ctx)
	if err != nil {
		return result{}, err
	}
	type usage struct {
		testbed.Footprint
		goroutines float64
	}
	usageOf := func(node *rig) func() (usage, error) {
		list := listPage(ctx, node)
		return func() (usage, error) {
			_, listErr := list()
			metrics, metricsErr := node.Metrics(ctx)
			footprint, err := testbed.FootprintOf(node.PID())
			return usage{footprint, metrics["go_goroutines"]}, errors.Join(listErr, metricsErr, err)
		}
	}
	const unsettled = 6
	taken, err := alternate(ctx, unsettled+samples, usageOf(many), usageOf(few))
	if err != nil {
		return result{}, err
	}
	var each []api.Size
	var a, b usage
	for n := range samples {
		a, b = taken[0][unsettled+n], taken[1][unsettled+n]
		each = append(each, (a.Anonymous-b.Anonymous)/(manyParked-fewParked))
	}
	result := compare("KiB", each, []api.Size{limit}, func(sizes []api.Size, p int) float64 { return float64(nearestRank(sizes, p)) / float64(api.KiB) })
	result.Note = fmt.Sprintf("with 10,000 parked and with 100, there are %d and %d processes, %d and %d descriptors, and %.0f and %.0f goroutines in `roused`",
		a.Processes, b.Processes, a.Descriptors, b.Descriptors, a.goroutines, b.goroutines)
	return result, nil
}
