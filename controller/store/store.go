// Package store is the controller's database: typed tables in one bbolt file,
// behind a writer that commits in order and in groups.
//
// Write only queues, so it may be called under any lock and on the wake path.
// After a crash the file holds every write up to some point, and none after it.
package store

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/rouse-vm/rouse/internal/durable"
)

const (
	formatVersion = "1"
	lockWait      = time.Second
)

var metaBucket, formatKey = []byte("meta"), []byte("format")

// DB is an open database. It is safe for concurrent use.
type DB struct {
	bolt *bbolt.DB
	log  *slog.Logger
	// allocated is how much of the disk the file is known to hold.
	allocated int64

	dirty, urgent    chan struct{} // signals to the writer
	closing, stopped chan struct{}

	// together is held to keep the writer from cutting a batch.
	together sync.Mutex

	mu        sync.Mutex
	queued    *batch
	writing   *batch // nil between commits
	committed chan struct{}
}

// Open opens or makes a database. One from a newer Rouse is refused untouched.
func Open(path string, log *slog.Logger) (*DB, error) {
	bolt, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait, FreelistType: bbolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another process", path)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if err := checkFormat(bolt); err != nil {
		return nil, errors.Join(err, bolt.Close())
	}
	db := &DB{
		bolt: bolt, log: log, queued: newBatch(), committed: make(chan struct{}),
		dirty: make(chan struct{}, 1), urgent: make(chan struct{}, 1),
		closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	go db.writeLoop()
	return db, nil
}

func checkFormat(bolt *bbolt.DB) error {
	var found string
	err := bolt.View(func(tx *bbolt.Tx) error {
		if meta := tx.Bucket(metaBucket); meta != nil {
			found = string(meta.Get(formatKey))
		}
		return nil
	})
	switch {
	case err != nil || found == formatVersion:
		return err
	case found != "":
		return fmt.Errorf("%s has format %.20q, and this version of Rouse reads format %s: upgrade Rouse", bolt.Path(), found, formatVersion)
	}
	err = bolt.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists(metaBucket)
		if err != nil {
			return err
		}
		return meta.Put(formatKey, []byte(formatVersion))
	})
	return errors.Join(err, durable.SyncDir(filepath.Dir(bolt.Path())))
}

// Close commits what is queued and closes the file. Call it once.
func (db *DB) Close() error {
	close(db.closing)
	<-db.stopped
	return errors.Join(db.commit(), db.bolt.Close())
}
