package rootfs

import (
	"archive/tar"

	"github.com/docker/go-units"

	"github.com/rouse-vm/rouse/api"
)

// Limits bound what all the layers of an image hold together, whether or not a
// later one deletes it.
type Limits struct {
	// Content is the size of the files, holes included.
	Content int64
	// Entries counts tar entries and the directories that they imply.
	Entries int
	// Metadata is the size of paths, link targets and extended attributes. With
	// Entries, it bounds the memory that a Builder uses.
	Metadata int64
	// Depth is how far directories nest.
	Depth int
}

// DefaultLimits returns the limits that the manual states.
func DefaultLimits() Limits {
	return Limits{Content: 64 << 30, Entries: 2_000_000, Metadata: 512 << 20, Depth: 256}
}

type budget struct {
	limits            Limits
	content, metadata int64
	entries           int
}

func (b *budget) spend(h *tar.Header) error {
	if h.Size > b.limits.Content-b.content {
		return api.Errorf(api.CodeTooLarge, "the image's files are over the limit of %s", units.BytesSize(float64(b.limits.Content)))
	}
	b.content += max(h.Size, 0)
	size := len(h.Name) + len(h.Linkname)
	for key, value := range h.PAXRecords {
		size += len(key) + len(value)
	}
	return b.spendEntry(size)
}

func (b *budget) spendEntry(metadata int) error {
	if b.entries++; b.entries > b.limits.Entries {
		return api.Errorf(api.CodeTooLarge, "the image is over the limit of %d entries", b.limits.Entries)
	}
	if b.metadata += int64(metadata); b.metadata > b.limits.Metadata {
		return api.Errorf(api.CodeTooLarge, "the image's paths and attributes are over the limit of %s", units.BytesSize(float64(b.limits.Metadata)))
	}
	return nil
}
