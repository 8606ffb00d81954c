package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/durable"
)

const (
	formatVersion = 1
	stateFile     = "state.json"
)

// state is what stateFile holds.
type state struct {
	Version int `json:"version"`
	// Boot is the boot of the guest that the records' cursors are from.
	Boot    uint64   `json:"boot"`
	Records []record `json:"processes"`
}

// book is one key's journal.
type book struct {
	dir   string
	users int           // guarded by Store.mu
	turn  chan struct{} // held across a call that changes the state, so that they come in order

	mu      sync.Mutex
	err     error // why it can never be used
	loaded  bool
	state   state
	era     int           // counts Ended calls; an answer asked for in an earlier one is stale
	changed chan struct{} // closed and replaced at each change
}

func newBook(dir string) *book {
	return &book{dir: dir, turn: make(chan struct{}, 1), changed: make(chan struct{})}
}

var errRemoved = api.Errorf(api.CodeRemoved, "the sandbox was removed, and its logs with it")

// locked calls do with the state loaded and mu held.
func (b *book) locked(do func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return b.err
	}
	if !b.loaded {
		if err := b.load(); err != nil {
			return err
		}
		b.loaded = true
	}
	return do()
}

func (b *book) load() error {
	b.state = state{Version: formatVersion}
	path := filepath.Join(b.dir, stateFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var stored state
	err = json.Unmarshal(data, &stored)
	switch {
	case stored.Version > formatVersion:
		return fmt.Errorf("%s has format %d, from a newer Rouse; this one reads %d", path, stored.Version, formatVersion)
	case err != nil:
		// A crash of the host can do this, and must not keep the sandbox from waking.
		slog.Warn("a journal is damaged and starts again", "path", path, "error", err)
	default:
		b.state = stored
	}
	return nil
}

// save stores the state. Only what cannot be asked for again is worth a sync.
// If it fails, the next use goes back to what is stored.
func (b *book) save(sync bool) error {
	b.announce()
	err := writeState(b.dir, b.state, sync)
	b.loaded = err == nil
	return err
}

func writeState(dir string, s state, sync bool) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, stateFile)
	if sync {
		return durable.WriteFile(path, data, 0o600)
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (b *book) announce() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// find returns the record of a process, or nil.
func (b *book) find(id string) *record {
	if i := slices.IndexFunc(b.state.Records, func(r record) bool { return r.ID == id }); i >= 0 {
		return &b.state.Records[i]
	}
	return nil
}

// drop deletes a process's record and output.
func (b *book) drop(id string) {
	b.state.Records = slices.DeleteFunc(b.state.Records, func(r record) bool { return r.ID == id })
	_ = os.Remove(logPath(b.dir, id))
}

func (b *book) copyTo(dir string) error {
	if err := writeState(dir, b.state, false); err != nil {
		return err
	}
	for _, r := range b.state.Records {
		data, err := os.ReadFile(logPath(b.dir, r.ID))
		if err == nil {
			err = os.WriteFile(logPath(dir, r.ID), data, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (b *book) remove() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil && !errors.Is(b.err, errRemoved) {
		return b.err
	}
	b.err = errRemoved
	b.announce()
	return os.RemoveAll(b.dir)
}
