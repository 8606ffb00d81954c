// Package snapfile reads and writes the archive that carries a snapshot to another
// installation. It streams in constant memory, and trusts nothing that it reads.
//
// An archive is the line "rouse snapshot 1", and then three parts:
//
//	manifest  JSON
//	files     how the sandbox's files differ from its image, as tree.ExportChanges writes it
//	image     the image's files, as one OCI layer
//
// It holds files and never a disk's blocks, so nothing in it is ever mounted, and
// what was deleted stays behind. A part is a series of chunks that ends with an empty one:
//
//	length (4, big-endian) | a zstd frame of that length | checksum (32)
//
// A checksum is the SHA-256 of the one before it, the length and the frame. So no
// byte is used before it is checked, and a chunk cannot be dropped, repeated or moved.
package snapfile

import (
	"crypto/sha256"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// MediaType is an archive's type in HTTP.
const MediaType = "application/vnd.rouse.snapshot"

const (
	magic   = "rouse snapshot "
	version = "1"

	// chunkSize is the most that a chunk holds once decompressed. A frame of bytes that
	// do not compress is a little longer.
	chunkSize  = 1 << 20
	maxFrame   = chunkSize + 1<<10
	lengthSize = 4
)

// MaxSize bounds a whole archive.
const MaxSize = 96 * api.GiB

// part is one of an archive's three, with the most that it holds once decompressed.
type part struct {
	name  string
	limit api.Size
}

// The limits leave room for tar's headers, beside a full disk and the largest image.
var parts = [...]part{{"manifest", 4 * api.MiB}, {"files", 12 * api.GiB}, {"image", 80 * api.GiB}}

// Manifest says what an archive holds.
type Manifest struct {
	Snapshot string    `json:"snapshot"`
	TakenAt  time.Time `json:"taken_at"`
	// Sandbox and Settings are the name and settings that the sandbox had at the export.
	Sandbox     string          `json:"sandbox,omitempty"`
	Settings    api.Settings    `json:"settings"`
	ImageDigest string          `json:"image_digest"`
	ImageConfig api.ImageConfig `json:"image_config"`
}

type checksum [sha256.Size]byte

func (c checksum) next(chunk []byte) (next checksum) {
	hash := sha256.New()
	hash.Write(c[:])
	hash.Write(chunk)
	hash.Sum(next[:0])
	return next
}

func (p part) errTooLarge() error {
	return api.Errorf(api.CodeTooLarge, "the snapshot archive's %s part is over the limit of %s", p.name, p.limit)
}
