package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// maxRecords is how many processes a journal keeps. The oldest that has ended makes room.
	maxRecords = 64
	// maxCommand is how many bytes of a command it keeps, since each save writes them all.
	maxCommand = 1 << 10
)

// Spawn starts a background process and gives it an ID. It is recorded first, so
// that none can run that the journal does not know of.
func (s *Store) Spawn(ctx context.Context, key string, g *guest.Client, process protocol.Process, keepAwake bool) (api.Process, error) {
	b, release := s.hold(key)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, pullLimit)
	defer cancel()
	done, err := b.takeTurn(ctx)
	if err != nil {
		return api.Process{}, err
	}
	defer done()

	process.ID = guest.NewProcessID()
	started := api.Process{
		ID: process.ID, Command: abridge(process.Args), Status: api.ProcessRunning, StartedAt: time.Now().UTC(),
		Stdin: process.Stdin, Terminal: process.Terminal != nil, KeepAwake: keepAwake,
	}
	if err := b.locked(func() error { return b.add(started) }); err != nil {
		return api.Process{}, err
	}
	// If the answer is lost, the next pull finds out whether it runs.
	reported, err := g.Spawn(ctx, process)
	_, refused := errors.AsType[*protocol.Error](err)
	saveErr := b.locked(func() error {
		if refused {
			b.drop(process.ID)
		} else if r := b.find(process.ID); r != nil && err == nil {
			r.update(reported)
			started = r.Process
		}
		b.trim()
		return b.save(false)
	})
	if err == nil {
		err = saveErr
	}
	return started, err
}

func (b *book) add(process api.Process) error {
	b.state.Records = append(b.state.Records, record{Process: process})
	if len(b.state.Records) > maxRecords && b.expendable() == "" {
		b.drop(process.ID)
		return api.Errorf(api.CodeTooLarge, "the sandbox already has %d processes that have not ended", maxRecords)
	}
	return b.save(true)
}

func (b *book) trim() {
	for len(b.state.Records) > maxRecords && b.expendable() != "" {
		b.drop(b.expendable())
	}
}

// expendable is the ID of the oldest background process that has ended, or "".
func (b *book) expendable() string {
	for _, r := range b.state.Records {
		if r.Status.Ended() && r.ID != api.MainProcess {
			return r.ID
		}
	}
	return ""
}

func abridge(args []string) []string {
	kept, room := []string{}, maxCommand
	for _, arg := range args {
		if len(arg) >= room {
			return append(kept, arg[:max(room, 0)]+"…")
		}
		kept, room = append(kept, arg), room-len(arg)-1
	}
	return kept
}

// Processes lists a journal's processes: the main command, whose Command it does
// not know, and then the others, oldest first.
func (s *Store) Processes(key string) ([]api.Process, error) {
	processes := []api.Process{}
	err := s.with(key, func(b *book) error {
		for _, r := range b.state.Records {
			processes = append(processes, r.Process)
		}
		return nil
	})
	return processes, err
}

// Process returns one of Processes.
func (s *Store) Process(key, id string) (api.Process, error) {
	processes, err := s.Processes(key)
	if err != nil {
		return api.Process{}, err
	}
	if i := slices.IndexFunc(processes, func(p api.Process) bool { return p.ID == id }); i >= 0 {
		return processes[i], nil
	}
	return api.Process{}, noProcess(id)
}

func noProcess(id string) error {
	return api.Errorf(api.CodeNotFound, "the sandbox has no process %.64q", id)
}

// KeepsAwake reports whether a process that was started to keep its sandbox awake
// is still running. It asks the guest only if there was one, and without an answer
// goes by the last.
func (s *Store) KeepsAwake(ctx context.Context, key string, g *guest.Client) bool {
	return s.KeptAwake(key) && (s.Flush(ctx, key, g) != nil || s.KeptAwake(key))
}

// KeptAwake is KeepsAwake as of the last pull. It waits for no guest.
func (s *Store) KeptAwake(key string) bool {
	processes, _ := s.Processes(key)
	return slices.ContainsFunc(processes, func(p api.Process) bool { return p.KeepAwake && !p.Status.Ended() })
}
