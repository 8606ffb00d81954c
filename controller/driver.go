package controller

import (
	"context"
	"io"
	"net/netip"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
)

// Key names one stored state of a Driver: a writable disk, and perhaps a memory
// image that matches it. Sandboxes and snapshots each own one. It is made of
// lower-case letters and digits.
type Key string

// Machine is what a Driver needs to know to run a stored state.
type Machine struct {
	Key         Key
	ImageDigest string
	CPUs        int
	Memory      api.Size
	// NIC gives it a network interface. Without one it has only loopback.
	NIC bool
	// Address is the one that Client.Resume will give it.
	Address netip.Addr
}

// Driver stores and runs sandboxes. It is safe for concurrent use, but the
// caller makes at most one changing call at a time for each Key. A call that
// fails leaves no new files, and leaves its source as it was.
type Driver interface {
	// Runtime is what runs new sandboxes.
	Runtime() api.Runtime

	// Create makes an empty writable disk, durably. It and its copies run on the named
	// runtime for good.
	Create(ctx context.Context, key Key, runtime string) error
	// Start runs a stored state, from its memory image if it has a usable one.
	// That image is durably consumed first, and kept if Start fails before the
	// guest has run. The guest's processes stay frozen until Client.Resume; after
	// a cold start it also awaits Client.Boot. ctx bounds only the start.
	Start(ctx context.Context, machine Machine) (Instance, Started, error)
	// Copy durably copies a state that is not running. Many may read one source.
	Copy(ctx context.Context, from, to Key, withMemory bool) error
	// DropMemory durably deletes a state's memory image, if it has one.
	DropMemory(key Key) error
	// Remove deletes a state, ending its VMM if it has one. It may be repeated.
	Remove(key Key) error
	// Stat describes a state. Its error wraps fs.ErrNotExist if there is no disk.
	Stat(key Key) (Stored, error)

	// MakeRoom evicts paused VMMs from the warm cache until they hold at most
	// this much memory.
	MakeRoom(keep api.Size)
	// Recover is called once, first. It adopts the VMMs that outlived an earlier
	// process and lists every stored state.
	Recover(ctx context.Context) ([]Recovered, error)
	// Close empties the warm cache. Running VMMs go on.
	Close() error
}

// Started says how a Start went.
type Started struct {
	Depth api.Depth
	// ColdReason says why a memory image was there and could not be used.
	ColdReason string
}

// Stored describes a stored state.
type Stored struct {
	HasMemory       bool
	DiskUsed        api.Size
	MemoryImageSize api.Size
}

// Recovered is a stored state found at start-up.
type Recovered struct {
	Key       Key
	HasMemory bool
	// Instance is the adopted VMM, or nil. Its guest may be frozen, or not yet
	// booted: the caller sends Client.Resume, whose answer says which.
	Instance Instance
}

// Instance is one run of a sandbox, from a Start to a Park, a Stop or a crash.
type Instance interface {
	// Guest is the channel to the guest's agent. It ends with the Instance.
	Guest() *guest.Client
	// NIC is the path of the unix socket that carries the guest's Ethernet frames,
	// each after its length in four bytes, big-endian. It takes one connection at a
	// time, and frames sent while it has none are lost. It is empty without a NIC.
	NIC() string
	// Park durably saves a guest that Client.Freeze has frozen, and ends the
	// Instance and the guest's TCP connections over its NIC. If it fails the guest
	// is still there, frozen, and Guest returns a new channel to it.
	Park(ctx context.Context) error
	// CopyAhead copies the disk while the guest runs, so that the next Capture need
	// only write what has changed since. The caller calls discard after that.
	CopyAhead(ctx context.Context) (discard func(), err error)
	// Capture durably copies the disk at one instant, and with it the memory of a
	// frozen guest, to a new Key. The guest and its streams go on. captured is
	// called once that instant has passed, and the guest can be thawed.
	Capture(ctx context.Context, to Key, withMemory bool, captured func()) error
	// Stop ends the VMM at once and syncs the disk. It may be repeated.
	Stop() error
	// Usage reports what the VMM uses on the host.
	Usage() (Usage, error)
	// Done is closed when the Instance has ended.
	Done() <-chan struct{}
	// Err is, after Done, why the guest ended by itself; nil after Park or Stop.
	Err() error
}

// Usage is what a running sandbox uses on the host.
type Usage struct {
	CPUSeconds float64
	Memory     api.Size
}

// Images stores the read-only bases that a Driver runs, by digest. The images
// that it returns have no name: names are the controller's.
type Images interface {
	// Import reads a tar of an OCI layout, or one from docker save. An error
	// that the archive caused is an *api.Error.
	Import(ctx context.Context, archive io.Reader) (api.Image, error)
	// ExportLayer writes a stored image's files as one layer.
	ExportLayer(digest string, w io.Writer) error
	// ImportLayer stores such a layer, under a digest of its own, once it has read
	// it to its end. An error that the layer caused is an *api.Error.
	ImportLayer(ctx context.Context, layer io.Reader) (digest string, err error)
	// Base returns the built-in image, and builds it if need be.
	Base(ctx context.Context) (api.Image, error)
	// Digests lists the stored images.
	Digests() ([]string, error)
	// Remove deletes a stored image. It may be repeated.
	Remove(digest string) error
}
