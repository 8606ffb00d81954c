package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

const snapshotRecords = store.Table[snapshot]("snapshots")

// snapshot is all that is stored of one. It never changes.
type snapshot struct {
	api.Snapshot
	Disk        Key             `json:"disk"`
	ImageConfig api.ImageConfig `json:"image_config"`
}

func (s *snapshot) image() pinnedImage { return pinnedImage{s.ImageDigest, s.ImageConfig} }

// snapshots lists the snapshots whose files are whole.
type snapshots struct {
	*node

	mu   sync.Mutex
	byID map[string]*listedSnapshot
}

type listedSnapshot struct {
	snapshot
	// readers are the copies that are being made of it. None joins once it is off the list.
	readers sync.WaitGroup
}

func openSnapshots(n *node) (*snapshots, error) {
	stored, err := snapshotRecords.All(n.db)
	s := &snapshots{node: n, byID: map[string]*listedSnapshot{}}
	for _, one := range stored {
		s.byID[one.ID] = &listedSnapshot{snapshot: one}
	}
	return s, err
}

func (s *snapshots) add(one snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byID[one.ID] = &listedSnapshot{snapshot: one}
	s.db.Write(snapshotRecords.Put(one.ID, one))
}

// hold returns a snapshot, whose files stay until release is called.
func (s *snapshots) hold(id string) (one snapshot, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	listed := s.byID[id]
	if listed == nil {
		return one, nil, api.Errorf(api.CodeNotFound, "there is no snapshot %.64q: `rouse snapshot list SANDBOX` shows their IDs", id)
	}
	listed.readers.Add(1)
	return listed.snapshot, sync.OnceFunc(listed.readers.Done), nil
}

func (s *snapshots) get(id string) (snapshot, error) {
	one, release, err := s.hold(id)
	if err == nil {
		release()
	}
	return one, err
}

// of lists the snapshots of a sandbox, or with no ID all of them, oldest first.
func (s *snapshots) of(sandboxID string) []snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []snapshot
	for _, listed := range s.byID {
		if sandboxID == "" || listed.SandboxID == sandboxID {
			found = append(found, listed.snapshot)
		}
	}
	slices.SortFunc(found, func(a, b snapshot) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return found
}

// remove takes snapshots off the list, and deletes their files once nothing reads
// them. Files that it leaves are deleted at the next start-up.
func (s *snapshots) remove(ctx context.Context, all ...snapshot) (err error) {
	var unlisted []*listedSnapshot
	s.mu.Lock()
	for _, one := range all {
		if listed := s.byID[one.ID]; listed != nil {
			unlisted = append(unlisted, listed)
			delete(s.byID, one.ID)
			s.db.Write(snapshotRecords.Delete(one.ID))
		}
	}
	s.mu.Unlock()
	if len(unlisted) > 0 {
		// A full disk must not keep its owner from freeing some of it.
		_ = s.db.Flush(ctx)
	}
	for _, listed := range unlisted {
		listed.readers.Wait()
		err = errors.Join(err, s.discard(listed.Disk, listed.ID))
	}
	return err
}
