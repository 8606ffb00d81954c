package store

import (
	"os"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// room is how much of the disk the file holds beyond what it uses. With that, commits go on
// when the disk is full, so the server can start there and remove things.
const room = 16 << 20

// keepRoom belongs to the writer. If it fails, the next commit tries again.
func (db *DB) keepRoom() {
	var used int64
	_ = db.bolt.View(func(tx *bbolt.Tx) error { used = tx.Size(); return nil })
	if used+room/2 <= db.allocated {
		return
	}
	file, err := os.OpenFile(db.bolt.Path(), os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, used+room) == nil {
		db.allocated = used + room
	}
}
