package controller

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/controller/workspace"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const records = store.Table[record]("sandboxes")

// record is all that is stored of a sandbox. Copies share its slices and maps,
// which are therefore replaced and never changed.
type record struct {
	ID        string      `json:"id"`
	Name      string      `json:"name,omitempty"`
	Status    api.Status  `json:"status"`
	Reason    string      `json:"reason,omitempty"`
	Spec      spec.Spec   `json:"spec"`
	Image     pinnedImage `json:"image"`
	Disk      Key         `json:"disk"`
	Runtime   string      `json:"runtime"`
	Address   netip.Addr  `json:"address"`
	HostKey   hostKey     `json:"host_key"`
	ParentID  string      `json:"parent_id,omitempty"`
	LineageID string      `json:"lineage_id"`

	// Up says that it has a guest in service, and HasMemory that it is stopped with a memory image.
	Up        bool      `json:"up,omitempty"`
	HasMemory bool      `json:"has_memory,omitempty"`
	LastWake  api.Depth `json:"last_wake,omitempty"`
	// Delivered are the secrets of its last cold boot, and Outdated says that it
	// would be given others now.
	Delivered workspace.Stamps `json:"delivered,omitempty"`
	Outdated  bool             `json:"outdated,omitempty"`
	// Halting says that a guest found on its disk is not fit to serve, and Removing
	// that a removal has begun. Start-up finishes both.
	Halting  bool `json:"halting,omitempty"`
	Removing bool `json:"removing,omitempty"`
	// Filling says that its disk has only some of its first files. Start-up deletes that.
	Filling bool `json:"filling,omitempty"`
	// Rollback is the snapshot from before its last upgrade.
	Rollback string `json:"rollback,omitempty"`
	// ParkID and WakeID are the last park and wake that succeeded.
	ParkID string `json:"park_id,omitempty"`
	WakeID string `json:"wake_id,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// pinnedImage is an image as it was when it was chosen, whatever becomes of its name.
type pinnedImage struct {
	Digest string          `json:"digest"`
	Config api.ImageConfig `json:"config"`
}

// hostKey is a sandbox's SSH host key.
type hostKey struct {
	Seed   []byte `json:"seed,omitempty"`
	Public string `json:"public"`
}

func newHostKey() hostKey {
	// Neither call can fail for this kind of key.
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	key, _ := ssh.NewPublicKey(public)
	return hostKey{private.Seed(), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))}
}

// offspring is what a fork or a restore takes from r.
func (r *record) offspring(name string) record {
	return record{
		Name: name, Spec: r.Spec.Inherited(), Image: r.Image, Runtime: r.Runtime, ParentID: r.ID, LineageID: r.LineageID,
		// Memory that can be copied holds no secrets, and a cold boot delivers them.
		Outdated: len(r.Spec.Secrets) > 0,
	}
}

// ref is what users call the sandbox.
func (r *record) ref() string { return cmp.Or(r.Name, r.ID) }

func (r *record) machine() Machine {
	return Machine{Key: r.Disk, ImageDigest: r.Image.Digest, CPUs: r.Spec.CPUs, Memory: r.Spec.Memory, NIC: r.Spec.Network != api.NetworkNone, Address: r.Address}
}

// identity has the ID as the host name, so that a rename cannot make it wrong.
func (r *record) identity() protocol.Identity {
	return protocol.Identity{Hostname: r.ID, Address: r.Address}
}

func (r *record) idleTTL() time.Duration { return time.Duration(r.Spec.IdleTTL) }

// expiresAt is zero without an absolute TTL.
func (r *record) expiresAt() time.Time {
	if r.Spec.TTL == 0 {
		return time.Time{}
	}
	return r.CreatedAt.Add(time.Duration(r.Spec.TTL))
}

func (r *record) gone() bool { return r.Removing || r.Status == terminated }
