// Package control is the protocol between roused and the egress daemon: net/rpc
// over the daemon's unix socket. Only roused calls. The daemon's own requests
// travel as the answers to a call that waits for them.
package control

import (
	"net/netip"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

// Version must be the same on both sides.
const Version = 1

// Service is the name under which the daemon serves its methods.
const Service = "Egress"

// LogSize is how many entries a sandbox's verdict log keeps.
const LogSize = 200

// Sandbox is all that the daemon knows of one sandbox. The guest can read its
// ID, name and address from the metadata service.
type Sandbox struct {
	ID      string
	Name    string
	Address netip.Addr
	Policy  api.NetworkPolicy
	// NIC, if set, is attached once the policy is in force.
	NIC string
}

// Entry is one line of a verdict log.
type Entry struct {
	// Time is that of the last of Count equal verdicts.
	Time  time.Time
	Count int
	policy.Flow
	policy.Verdict
	// Inbound says that Address is a peer that wanted this sandbox's Port.
	Inbound bool
}

// Stats counts from the daemon's start.
type Stats struct {
	Verdicts []VerdictCount
	// Attached and Flows are the NICs, and the TCP and UDP flows, open now.
	Attached, Flows int
	// BytesOut and BytesIn count the frames from and to guests.
	BytesOut, BytesIn uint64
	// CacheHits and CacheMisses count lookups of allowed names.
	CacheHits, CacheMisses uint64
}

// VerdictCount is how often one kind of verdict was given.
type VerdictCount struct {
	Protocol policy.Protocol
	Action   policy.Action
	Reason   policy.Reason
	Count    uint64
}

// None stands for no argument or no result, which gob cannot encode.
type None bool

// Attachment is the argument of Attach.
type Attachment struct{ ID, NIC string }

// Question is the argument of Check.
type Question struct {
	ID   string
	Flow policy.Flow
}

// Ask is the daemon's request to take or to release the hold that has a ticket.
type Ask struct {
	Ticket uint64
	// ID is the sandbox to hold. It is empty for a release.
	ID string
}

// Grant answers an Ask that takes a hold.
type Grant struct {
	Ticket  uint64
	Failure string
}
