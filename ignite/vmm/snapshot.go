package vmm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A QEMU that has run loads a state only from a snapshot inside a qcow2 disk. So a spare
// has an empty disk in memory, with one snapshot whose state is written later. These are
// its clusters.
const (
	headerAt = iota * cluster
	refTableAt
	refCountsAt
	diskMapAt
	snapshotsAt
	snapshotMapAt
	stateMapAt
	stateAt

	clusterBits = 12
	cluster     = 1 << clusterBits
	// stateRoom is what one map reaches.
	stateRoom = cluster / 8 * cluster
	// snapshotName names the disk, its snapshot and the job that loads it.
	snapshotName = "s"
)

type qcowHeader struct {
	Magic                   [4]byte
	Version                 uint32
	_                       [12]byte // backing file
	ClusterBits             uint32
	_                       [12]byte // size, encryption
	MapSize                 uint32
	MapAt, RefTableAt       uint64
	RefTableSize, Snapshots uint32
	SnapshotsAt             uint64
}

type qcowSnapshot struct {
	MapAt            uint64
	MapSize          uint32
	IDSize, NameSize uint16
	_                [16]byte // times
	StateSize        uint32
	_                uint32 // size of extra data
	ID, Name         byte
}

func newSnapshotDisk() (*os.File, error) {
	image := make([]byte, stateAt)
	_, _ = binary.Encode(image[headerAt:], binary.BigEndian, qcowHeader{
		Magic: [4]byte{'Q', 'F', 'I', 0xfb}, Version: 2, ClusterBits: clusterBits, MapSize: 1, MapAt: diskMapAt,
		RefTableAt: refTableAt, RefTableSize: 1, Snapshots: 1, SnapshotsAt: snapshotsAt,
	})
	_, _ = binary.Encode(image[snapshotsAt:], binary.BigEndian, qcowSnapshot{
		MapAt: snapshotMapAt, MapSize: 1, IDSize: 1, NameSize: 1, StateSize: stateRoom, ID: '1', Name: snapshotName[0],
	})
	binary.BigEndian.PutUint64(image[refTableAt:], refCountsAt)
	copy(image[refCountsAt:], bytes.Repeat([]byte{0, 1}, (stateAt+stateRoom)/cluster))
	binary.BigEndian.PutUint64(image[snapshotMapAt:], stateMapAt)
	for n := range uint64(stateRoom / cluster) {
		binary.BigEndian.PutUint64(image[stateMapAt+8*n:], stateAt+n*cluster)
	}
	file, err := memoryFile(image)
	if err != nil {
		return nil, err
	}
	// The VMM can write to it, and must not fill the host's memory.
	if err = file.Truncate(stateAt + stateRoom); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
