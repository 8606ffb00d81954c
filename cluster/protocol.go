// Package cluster is what every member of a cluster has: the roster of nodes, a way to
// each of them, and the directory that says which one has what.
//
//	front   takes requests and finds the node for each
//	node    puts a controller in the cluster
//	certs   keeps routers' certificates
//	trust   derives certificates and seals from the cluster key
//
// A node's database is the truth about its sandboxes. Redis holds copies, which the
// members put back when it loses them.
package cluster

import (
	"time"

	"github.com/rouse-vm/rouse/api"
)

// Prefix starts every key of a cluster in Redis.
const Prefix = "rouse:v1:{cluster}:"

const (
	// Beat is how often a node writes its record, and a member reads them all.
	Beat = time.Second
	// RedisLimit bounds one exchange with Redis.
	RedisLimit = 4 * time.Second
	// AskLimit bounds a question to a node that is connected but does not answer.
	AskLimit = 15 * time.Second
)

// A node's listener speaks HTTP/1.1 over mutual TLS. A request that is passed on for a
// caller has the caller's own credential, and one of these in ingress.RelayHeader:
//
//	ports           serve this as the router would
//	api             serve this as the REST API would
//	ports HANDLE    the same, if a live sandbox here has HANDLE; or else answer
//	api HANDLE      ingress.Misdirected, having read none of the body
//	owner           api, if this node owns the workspace's records; or else Misdirected
const (
	DoorPorts = "ports"
	DoorAPI   = "api"
	DoorOwner = "owner"
)

// Any other request is a member's own:
//
//	GET  /watch?back=BOOL        a byte every Beat, until the node stops. For a member that
//	                             had lost it, it first fetches the records that it missed
//	GET  /holds?handle=H         a controller.Holding
//	GET  /serves?host=NAME       whether a certificate may be got for it
//	GET  /workspace?term&revision  the workspace's records if they are newer, or 304
//	POST /workspace?owner=NODE   fetch them from the owner now
//	GET  /secret?name=N          the sandboxes that name a secret
//	POST /secret?name=N&redeliver  an api.SecretChange for the value just fetched
//	GET  /image?digest=D         an image's file
const (
	PathWatch     = "/watch"
	PathHolds     = "/holds"
	PathServes    = "/serves"
	PathWorkspace = "/workspace"
	PathSecret    = "/secret"
	PathImage     = "/image"
)

// Record is what a node says of itself in each heartbeat.
type Record struct {
	api.Node
	// Seq grows with each heartbeat, so that an old record never replaces a newer one.
	Seq int64 `json:"seq"`
	// Installation is its data folder's, and tells two nodes with one name apart.
	Installation string  `json:"installation"`
	Domain       string  `json:"domain"`
	Workspace    Edition `json:"workspace"`
	// Blocks are the parts of the subnet whose addresses it gives out.
	Blocks []int `json:"blocks"`
	// Forgotten outlives the node, or the members that remember it would put it back.
	Forgotten bool `json:"forgotten,omitempty"`
}

// Edition names one state of the workspace's records.
type Edition struct {
	// ID is made by the first owner. Records with another ID never replace these.
	ID string `json:"id"`
	// Term grows when another node is made the owner, and Revision at each change.
	Term     int64 `json:"term"`
	Revision int64 `json:"revision"`
}

// After reports whether e is the newer.
func (e Edition) After(other Edition) bool {
	return e.Term > other.Term || e.Term == other.Term && e.Revision > other.Revision
}
