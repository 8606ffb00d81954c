package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
)

// crowd is a node with many more sandboxes than can run. Requests arrive at random,
// whether or not earlier ones have been answered, and choose a sandbox by Zipf's law.
// Its samples are those requests.
type crowd struct {
	sandboxes, room int
	perSecond       float64
	idleTTL         time.Duration
}

const zipfExponent = 1.1

func (c crowd) measure(ctx context.Context, r *rig, requests int) (result, error) {
	capacity := api.Size(c.room) * small.memory
	// A full node has no room for a warm cache, so the baseline gets none either.
	if err := r.start(ctx, small, "--warm-cache", "0", "--capacity-memory", capacity.String(), "--capacity-cpus", fmt.Sprint(c.room)); err != nil {
		return result{}, err
	}
	ids, err := c.create(ctx, r)
	if err != nil {
		return result{}, err
	}
	// The baseline is a wake on this node before the requests come.
	var alone []time.Duration
	for _, id := range ids[len(ids)-min(8, c.room):] {
		took, err := timedTo(r.fetch(ctx, id, "/"))
		if err := errors.Join(err, r.park(ctx, id)); err != nil {
			return result{}, err
		}
		alone = append(alone, took)
	}
	awaitQuiet()
	wakes, refused, err := c.load(ctx, r, ids, requests)
	if err != nil || len(wakes) == 0 {
		return result{}, errors.Join(err, fmt.Errorf("%d requests woke a sandbox, and %d got 503", len(wakes), refused))
	}
	result := compare("ms", wakes, alone, percentile)
	result.Note = fmt.Sprintf("%d sandboxes with an idle TTL of %s, and room for %d; of %d requests at %g a second, by Zipf's law with an exponent of %g, %d waited for a wake and %d got 503",
		c.sandboxes, c.idleTTL, c.room, requests, c.perSecond, zipfExponent, len(wakes), refused)
	return result, nil
}

// create returns parked sandboxes that have each answered a request, the newest first.
func (c crowd) create(ctx context.Context, r *rig) ([]string, error) {
	request := r.request()
	request.IdleTTL = new(api.Duration(c.idleTTL))
	ids := make([]string, c.sandboxes)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(3)
	for n := range ids {
		group.Go(func() error {
			op, err := r.Await(r.Client.Create(ctx, request, ""))
			if err != nil {
				return err
			}
			ids[len(ids)-1-n] = op.SandboxID
			return errors.Join(r.visit(ctx, op.SandboxID, "/")(), r.park(ctx, op.SandboxID))
		})
	}
	return ids, group.Wait()
}

// load returns the times to the first byte of the requests that waited for a wake, and counts the 503s.
func (c crowd) load(ctx context.Context, r *rig, ids []string, requests int) (wakes []time.Duration, refused int, err error) {
	random := rand.New(rand.NewPCG(1, 1))
	rank := rand.NewZipf(random, zipfExponent, 1, uint64(len(ids)-1))
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for due := time.Now(); requests > 0 && ctx.Err() == nil; requests-- {
		due = due.Add(time.Duration(random.ExpFloat64() / c.perSecond * float64(time.Second)))
		time.Sleep(time.Until(due))
		id, sent := ids[rank.Uint64()], due
		group.Go(func() error {
			reply, firstByte, err := r.get(ctx, id, "/")
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
			case reply.Status == http.StatusServiceUnavailable:
				refused++
			case reply.Status != http.StatusOK:
				err = fmt.Errorf("status %d: %s", reply.Status, reply.Body)
			case reply.Header.Get("Rouse-Wake") != "":
				wakes = append(wakes, firstByte.Sub(sent))
			}
			return err
		})
	}
	err = group.Wait()
	return wakes, refused, err
}
