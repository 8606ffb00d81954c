// Command soak keeps a server busy with requests, parks, wakes, forks and policy writes,
// and then does the same to another while its parts are killed. `make soak` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

const (
	// The floors are for a run of fullLength, and in proportion for any other.
	fullLength  = 10 * time.Minute
	minRequests = 100_000
	minWakes    = 1000

	// Busy sandboxes have requests all the time. Sleepy ones park for idleness between theirs.
	busyBoxes, sleepyBoxes = 3, 3
	callersOfABox          = 4
	spares                 = 2
)

func main() {
	length := flag.Duration("for", fullLength, "the length of each of the two runs")
	seed := flag.Uint64("seed", 1, "chooses the work and the kills")
	testbed.Isolate()
	if *length < 10*time.Second {
		fmt.Fprintln(os.Stderr, "soak: -for must be at least 10s")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := errors.Join(soak(ctx, *length, *seed, false), soak(ctx, *length, *seed, true), testbed.Cleanup())
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
	fmt.Println("\nThe soak has passed.")
}

// run is one soak of one server.
type run struct {
	*testbed.Server
	ledger
	seed uint64
	// over is closed when the time is up. Work in flight then still ends.
	over chan struct{}
	// process is held to look at the server's processes, and to replace roused.
	process sync.Mutex
}

func soak(ctx context.Context, length time.Duration, seed uint64, withKills bool) (err error) {
	fmt.Printf("\n%s on %s, with kills: %t, seed %d\n", length, testbed.Runtime(), withKills, seed)
	// The cache has room for only some, so that others wake from memory.
	server, err := testbed.Start(ctx, testbed.Options{Args: []string{"--warm-cache", "64MiB", "--capacity-cpus", "32", "--spares", fmt.Sprint(spares)}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	r := &run{Server: server, ledger: ledger{counts: map[string]int{}}, seed: seed, over: make(chan struct{})}
	if err := server.ImportApp(ctx); err != nil {
		return err
	}
	if err := r.warmUp(ctx); err != nil {
		return err
	}
	before, err := r.atRest(ctx, nil)
	if err != nil {
		return err
	}

	var work sync.WaitGroup
	boxes := make([]string, busyBoxes+sleepyBoxes)
	for i := range boxes {
		if boxes[i], err = r.create(ctx, i); err != nil {
			return err
		}
	}
	for i, id := range boxes {
		for caller := range callersOfABox {
			work.Go(func() { r.call(ctx, id, caller, i >= busyBoxes) })
		}
		work.Go(func() { r.operate(ctx, id, r.random(i)) })
	}
	if withKills {
		work.Go(func() { r.kill(ctx, boxes, r.random(len(boxes))) })
	}
	samples := r.watch(ctx, length)
	close(r.over)
	work.Wait()

	r.countWakes(ctx)
	r.check(r.Audit(ctx))
	_, err = r.atRest(ctx, before)
	r.check(err)
	r.check(judge(samples))
	if log := server.Log(); r.failures > 0 {
		path := filepath.Join(os.TempDir(), filepath.Base(server.Root)+".log")
		r.check(os.WriteFile(path, []byte(log), 0o600))
		fmt.Println("The log of roused is in", path)
	}
	return r.report(float64(length) / float64(fullLength))
}

// warmUp starts what is started only once. That includes the spare VMMs, for each of which
// roused holds descriptors. It keeps as many as there have been starts at a time.
func (r *run) warmUp(ctx context.Context) error {
	var creates errgroup.Group
	for range spares {
		creates.Go(func() error { _, err := r.create(ctx, 0); return err })
	}
	return creates.Wait()
}

func (r *run) random(stream int) *rand.Rand { return rand.New(rand.NewPCG(r.seed, uint64(stream))) }

func (r *run) create(ctx context.Context, number int) (id string, err error) {
	request := testbed.App()
	if request.WaitPort = testbed.AppPort; number >= busyBoxes {
		request.IdleTTL = new(api.Duration(time.Second))
	}
	op, err := r.Await(r.Client.Create(ctx, request, ""))
	return op.SandboxID, err
}

// pause is false once the run is over.
func (r *run) pause(d time.Duration) bool {
	select {
	case <-r.over:
		return false
	case <-time.After(d):
		return true
	}
}
