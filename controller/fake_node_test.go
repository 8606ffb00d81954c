package controller_test

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// fakeImages takes an archive's text for its digest.
type fakeImages struct {
	mu      sync.Mutex
	digests map[string]bool
}

func (f *fakeImages) Import(_ context.Context, archive io.Reader) (api.Image, error) {
	text, err := io.ReadAll(archive)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.digests[string(text)] = true
	return api.Image{Digest: string(text), Config: api.ImageConfig{Cmd: []string{string(text)}, Volumes: []string{"/data"}}}, err
}

func (*fakeImages) ExportLayer(digest string, w io.Writer) error {
	_, err := io.WriteString(w, digest)
	return err
}

func (f *fakeImages) ImportLayer(ctx context.Context, layer io.Reader) (string, error) {
	image, err := f.Import(ctx, layer)
	return image.Digest, err
}

func (*fakeImages) Base(context.Context) (api.Image, error) {
	return api.Image{Digest: "busybox", Config: api.ImageConfig{Cmd: []string{"sh"}}}, nil
}

func (f *fakeImages) Digests() ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.digests)), nil
}

func (f *fakeImages) Remove(digest string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.digests, digest)
	return nil
}

// fakeDeadlines nominates each deadline once, as Redis does.
type fakeDeadlines struct {
	mu         sync.Mutex
	at         map[string]time.Time
	down, lost bool
}

func (f *fakeDeadlines) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fakeDeadlines) Arm(id string, at time.Time)         { f.locked(func() { f.at[id] = at }) }
func (f *fakeDeadlines) Touch(id string, idle time.Duration) { f.Arm(id, time.Now().Add(idle)) }
func (f *fakeDeadlines) Disarm(id string)                    { f.locked(func() { delete(f.at, id) }) }
func (*fakeDeadlines) Up() bool                              { return true }

func (f *fakeDeadlines) Run(ctx context.Context, nominate func(string), rebuild func()) {
	for {
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return
		}
		var due []string
		lost := false
		f.locked(func() {
			if f.down {
				clear(f.at)
				f.lost = true
				return
			}
			lost, f.lost = f.lost, false
			for id, at := range f.at {
				if !at.After(time.Now()) {
					due = append(due, id)
					delete(f.at, id)
				}
			}
		})
		if lost {
			rebuild()
		}
		for _, id := range due {
			nominate(id)
		}
	}
}
