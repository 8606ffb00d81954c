package api

import (
	"context"
	"net/url"
	"time"
)

// NetworkMode says whether a sandbox may have a network. It is fixed at create.
type NetworkMode string

// The network modes.
const (
	NetworkByPolicy NetworkMode = "policy"
	NetworkNone     NetworkMode = "none"
)

// NetworkPolicy says which traffic a sandbox may send and receive. All else is denied.
type NetworkPolicy struct {
	AllowOut        []string `json:"allow_out,omitempty" doc:"Up to 16 IPv4 blocks, public or in the sandboxes' subnet, that it may connect to."`
	DenyOut         []string `json:"deny_out,omitempty" doc:"Up to 16 public blocks that an allowed name may not lead to. allow_out wins over it."`
	AllowIn         []string `json:"allow_in,omitempty" doc:"Up to 16 blocks in the sandboxes' subnet that may connect to it."`
	AllowOutDomains []string `json:"allow_out_domains,omitempty" doc:"Up to 32 names that it may resolve, and connect to on TCP ports 80 and 443. *.NAME matches every name below NAME."`
	DenyOutDomains  []string `json:"deny_out_domains,omitempty" doc:"Up to 32 names that it may not. It wins over allow_out_domains."`
}

// HasDomainRules reports whether the domain lists alone decide TCP ports 80 and 443.
func (p *NetworkPolicy) HasDomainRules() bool {
	return len(p.AllowOutDomains)+len(p.DenyOutDomains) > 0
}

// Network is a sandbox's policy as it is read and written.
type Network struct {
	NetworkPolicy
	Notices []string `json:"notices,omitempty" readOnly:"true" doc:"Where the policy does less than it may seem to."`
}

// EgressStatus says whether a node's guests have a way out.
type EgressStatus string

// The statuses of a node's egress daemon.
const (
	EgressUp   EgressStatus = "up"
	EgressDown EgressStatus = "down"
	EgressOff  EgressStatus = "off"
)

// NetworkVerdict is what is done with some traffic, and why.
type NetworkVerdict struct {
	Protocol    string `json:"protocol" enum:"tcp,udp,dns,other" doc:"dns is the lookup of a name."`
	Name        string `json:"name,omitempty"`
	Address     string `json:"address,omitempty"`
	Port        uint16 `json:"port,omitempty"`
	Verdict     string `json:"verdict" enum:"allow,deny,depends" doc:"depends is for a check that lacks the name or address that decides."`
	Reason      string `json:"reason" doc:"The list or guard that decided, such as allow_out or name_not_listed."`
	Rule        string `json:"rule,omitempty" doc:"The entry, range, limit or fault that decided."`
	Explanation string `json:"explanation"`
}

// NetworkLogEntry is a verdict that a sandbox's traffic got.
type NetworkLogEntry struct {
	Time    time.Time `json:"time" doc:"That of the last of count equal verdicts."`
	Count   int       `json:"count"`
	Inbound bool      `json:"inbound,omitempty" doc:"The address is that of a peer, and the port is this sandbox's."`
	NetworkVerdict
}

// Network reads a sandbox's network policy.
func (c *Client) Network(ctx context.Context, ref string) (Network, error) {
	return call[Network](ctx, c, get(route("/v1/sandboxes/%s/network", ref), nil))
}

// SetNetwork replaces a sandbox's whole network policy. When it returns, the
// connections that the new one forbids are closed.
func (c *Client) SetNetwork(ctx context.Context, ref string, policy NetworkPolicy) (Network, error) {
	return callWith[Network](ctx, c, put(route("/v1/sandboxes/%s/network", ref)), policy)
}

// NetworkLog lists the recent verdicts on a sandbox's traffic, oldest first.
func (c *Client) NetworkLog(ctx context.Context, ref string) ([]NetworkLogEntry, error) {
	return items[NetworkLogEntry](ctx, c, route("/v1/sandboxes/%s/network/log", ref))
}

// CheckNetwork says what would be done with a sandbox's traffic, and sends none. The
// target is HOST:PORT, HOST:PORT/udp, a URL, or a name alone for its lookup.
func (c *Client) CheckNetwork(ctx context.Context, ref, target string) (NetworkVerdict, error) {
	return call[NetworkVerdict](ctx, c, get(route("/v1/sandboxes/%s/network/check", ref), url.Values{"target": {target}}))
}
