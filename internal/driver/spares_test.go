package driver

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

// preparer takes a second over each spare, and fails for the image "bad".
type preparer struct {
	Runtime
	tries, open atomic.Int32
}

type fakeSpare struct {
	Starter
	of    *preparer
	image string
}

func (s fakeSpare) Close() { s.of.open.Add(-1) }

func (p *preparer) Prepare(_ context.Context, shape controller.Machine, _ func() error) (Spare, error) {
	p.tries.Add(1)
	time.Sleep(time.Second)
	if shape.ImageDigest == "bad" {
		return nil, errors.New("bad image")
	}
	p.open.Add(1)
	return fakeSpare{of: p, image: shape.ImageDigest}, nil
}

func withPool(t *testing.T, test func(t *testing.T, p *preparer, pool *spares, start func(image string) bool)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p, pool := new(preparer), newSpares(2, slog.New(slog.DiscardHandler))
		r := &runtime{Runtime: p}
		test(t, p, pool, func(image string) bool {
			defer pool.lull.interrupt()()
			spare := pool.take(shapeOf(r, controller.Machine{Key: controller.Key(time.Now().String()), ImageDigest: image}))
			if spare == nil {
				return false
			}
			if spare.Close(); spare.(fakeSpare).image != image {
				t.Errorf("%s got a spare of %s", image, spare.(fakeSpare).image)
			}
			return true
		})
		if pool.close(); p.open.Load() != 0 {
			t.Errorf("%d spares are left", p.open.Load())
		}
	})
}

func TestSparesFollowTheLatestStarts(t *testing.T) {
	withPool(t, func(t *testing.T, p *preparer, _ *spares, start func(string) bool) {
		t.Helper()
		for n, step := range []struct {
			image string
			hit   bool
		}{{"a", false}, {"a", true}, {"b", false}, {"a", true}, {"c", false}, {"b", false}, {"c", true}} {
			if hit := start(step.image); hit != step.hit {
				t.Errorf("start %d had a spare: %v", n, hit)
			}
			if time.Sleep(time.Minute); p.open.Load() > 2 {
				t.Errorf("there are %d spares", p.open.Load())
			}
		}
	})
}

func TestNoSpareIsMadeWhileSandboxesStart(t *testing.T) {
	withPool(t, func(t *testing.T, p *preparer, pool *spares, start func(string) bool) {
		t.Helper()
		for range 50 {
			start("a")
			time.Sleep(afterStart / 2)
		}
		if count := pool.count(); p.tries.Load() != 0 || count != (api.Spares{Pending: 2}) {
			t.Errorf("%d were tried in a burst: %+v", p.tries.Load(), count)
		}
		time.Sleep(time.Minute)
		if first, second, third := start("a"), start("a"), start("a"); !first || !second || third {
			t.Errorf("the next burst had spares: %v, %v, %v", first, second, third)
		}
	})
}

func TestASpareThatFailsIsTriedOnceForEachStart(t *testing.T) {
	withPool(t, func(t *testing.T, p *preparer, pool *spares, start func(string) bool) {
		t.Helper()
		start("bad")
		if time.Sleep(time.Minute); p.tries.Load() != 1 || pool.count() != (api.Spares{}) {
			t.Errorf("it was tried %d times: %+v", p.tries.Load(), pool.count())
		}
	})
}

func TestSparesThatKeepFailingAreGivenUpForAWhile(t *testing.T) {
	refused := errors.New("refused")
	for _, test := range []struct {
		name, image        string
		onSpare, onRuntime error
		tries, warnings    int
	}{
		{"as they are made", "bad", nil, nil, maxFailures, maxFailures},
		// The last one was asked for before its forerunner failed.
		{"at the hand-over", "a", refused, nil, maxFailures + 1, maxFailures},
		{"but not for starts that fail anyway", "a", refused, refused, 20, 0},
		{"nor for those that they do not suit", "a", ErrNoSpare, nil, 20, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log strings.Builder
				p, pool := new(preparer), newSpares(2, slog.New(slog.NewTextHandler(&log, nil)))
				defer pool.close()
				r := &runtime{Runtime: p}
				start := func() {
					if _, err := pool.start(r, controller.Machine{ImageDigest: test.image}, func(s Starter) (Paused, error) {
						if _, isSpare := s.(Spare); isSpare {
							return Paused{}, test.onSpare
						}
						return Paused{}, test.onRuntime
					}); !errors.Is(err, test.onRuntime) {
						t.Errorf("the start gave %v", err)
					}
					time.Sleep(5 * time.Second)
					synctest.Wait()
				}
				for range 20 {
					start()
				}
				if tries, warnings := int(p.tries.Load()), strings.Count(log.String(), "\n"); tries != test.tries || warnings != test.warnings {
					t.Errorf("%d were tried, with the log:\n%s", tries, &log)
				}
				time.Sleep(restTime)
				if start(); int(p.tries.Load()) != test.tries+1 {
					t.Error("none was tried after the rest")
				}
			})
		})
	}
}
