package egress

import "time"

// Limits bound each sandbox by itself, so that its floods use up nothing of a neighbour's.
type Limits struct {
	// Connections is how many TCP connections it may have made and not closed.
	Connections int
	// RoomyConnections is how many may be open before further ones get small buffers.
	RoomyConnections int
	// UDPFlows is how many pairs of UDP ports it may use. One more displaces the idlest.
	UDPFlows int
	// FlowRate is how many of either it may start in a second.
	FlowRate int
	// Lookups is how many of its DNS queries may be waiting for the upstream
	// servers, and LookupRate how many may go there in a second.
	Lookups, LookupRate int
	// NameTime is how long a connection to the proxy may take to name its host.
	NameTime time.Duration
	// ListenTime is how long a connection waits for the port of a peer that it has woken.
	ListenTime time.Duration
	// IdleTCP and IdleUDP are how long a flow may move no byte. It is closed within half as long again.
	IdleTCP, IdleUDP time.Duration
}

// DefaultLimits are those of rouse-egress.
func DefaultLimits() Limits {
	return Limits{
		Connections: 1024, RoomyConnections: 64, UDPFlows: 256, FlowRate: 2000, Lookups: 256, LookupRate: 500,
		NameTime: 30 * time.Second, ListenTime: 30 * time.Second, IdleTCP: 10 * time.Minute, IdleUDP: 2 * time.Minute,
	}
}

const (
	// dialTime bounds a connection to one address, and fallbackTime does so when the name has more.
	dialTime     = 30 * time.Second
	fallbackTime = 4 * time.Second
	maxAddresses = 4
	// wakeTime bounds the wait for a parked peer.
	wakeTime = 2 * time.Minute
)
