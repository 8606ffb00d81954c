package driver

import (
	"context"
	"errors"
	"log/slog"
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
			spare := pool.take(r, controller.Machine{Key: controller.Key(time.Now().String()), ImageDigest: image})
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
