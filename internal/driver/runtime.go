package driver

import (
	"context"
	"errors"
	"io"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
)

// ErrUnusable marks a memory image that no later attempt could load either.
var ErrUnusable = errors.New("the memory image is unusable")

// ErrNeverRan is what Adopt says of a folder whose image was spent for a guest that never ran.
var ErrNeverRan = errors.New("the wake was cut before its guest ran")

// Runtime is one way of running guests. It keeps their memory images and sockets
// in the folders that it is given.
type Runtime interface {
	Name() string
	// Open finds out whether and how it can run guests on this host. It succeeds
	// before any Boot or Load, and is not called again after that.
	Open(ctx context.Context) (api.Runtime, error)
	Starter
	// Adopt takes over the folder's VM from an earlier process. It is nil if that is gone.
	Adopt(ctx context.Context, f Folder) (VM, error)
	// Evict ends the folder's VM, if it has one, and clears up after it.
	Evict(f Folder) error

	// ShareMemory gives another folder the same memory image.
	ShareMemory(from, to Folder) error
	// SyncMemory makes a folder's memory image durable.
	SyncMemory(f Folder) error
	// DeleteMemory removes a folder's memory image, if it has one.
	DeleteMemory(f Folder) error
	// MemorySize is the space that a folder's memory image takes.
	MemorySize(f Folder) api.Size

	Close() error
}

// Starter makes guests.
type Starter interface {
	// Boot makes a guest that has yet to mount its disk.
	Boot(ctx context.Context, f Folder, machine controller.Machine) (Paused, error)
	// Load makes a guest from the folder's memory image. The error wraps ErrUnusable
	// only if the image is at fault.
	Load(ctx context.Context, f Folder, machine controller.Machine) (Paused, error)
}

// Paused is a whole guest that has yet to be continued.
type Paused struct {
	VM VM
	// Clean says that its channel ended between frames.
	Clean bool
	// Spent says that the runtime has called Folder.Spend itself.
	Spent bool
}

// Shrinker is a VM that can give up private memory that its saved image also holds.
type Shrinker interface {
	// Shrink comes straight after a park. If it fails, the VM is closed.
	Shrink(ctx context.Context) error
}

// VM holds one guest, in processes that outlive ours.
type VM interface {
	// Pipe is the host's end of the channel, and Redial replaces one that was closed.
	Pipe() io.ReadWriteCloser
	Redial(ctx context.Context) error
	// NIC is as in controller.Instance.
	NIC() string

	Ping(ctx context.Context) error
	// Pause and Continue may be repeated.
	Pause(ctx context.Context) error
	Continue(ctx context.Context) error
	// HangUp makes sure that no TCP connection over the NIC outlasts the coming pause.
	HangUp(ctx context.Context, agent *guest.Client) error
	// Save writes the memory image of a paused guest to its own folder, unsynced.
	Save(ctx context.Context, clean bool) error
	// Settle puts all that a paused guest has written into its disk's file, which then
	// stays as it is until the guest goes on or is closed.
	Settle(ctx context.Context) error

	// Halted is closed when the guest ends itself, and Exited when its processes are gone.
	Halted() <-chan struct{}
	Exited() <-chan struct{}
	// Cause says, after either, what happened.
	Cause() error
	// Usage has as its Memory what the host cannot reclaim.
	Usage() (controller.Usage, error)
	// Close ends it, and returns once nothing holds its disk. It may be repeated.
	Close()
	// Release drops our connections to it, and leaves it running.
	Release()
}
