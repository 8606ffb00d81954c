package policy

import "strings"

// Action is what is done with a flow.
type Action string

// The actions.
const (
	Allow Action = "allow"
	Deny  Action = "deny"
	// Depends says that the flow lacks the fact that decides: the name that the
	// proxy will read, or the address that the name will resolve to.
	Depends Action = "depends"
)

// Reason says which part of the policy, or which guard, decided.
type Reason string

// The reasons that Decide gives.
const (
	ReasonAllowOut         Reason = "allow_out"
	ReasonDenyOut          Reason = "deny_out"
	ReasonAllowOutDomains  Reason = "allow_out_domains"
	ReasonDenyOutDomains   Reason = "deny_out_domains"
	ReasonPeer             Reason = "peer"
	ReasonResolver         Reason = "resolver"
	ReasonMetadata         Reason = "metadata"
	ReasonAddressNotListed Reason = "address_not_listed"
	ReasonNameNotListed    Reason = "name_not_listed"
	ReasonPeerRefuses      Reason = "peer_refuses"
	ReasonNoSuchPeer       Reason = "no_such_peer"
	ReasonRefusedRange     Reason = "refused_range"
	ReasonHostAddress      Reason = "host_address"
	ReasonBadName          Reason = "bad_name"
	ReasonProtocol         Reason = "protocol"
	ReasonNeedsName        Reason = "needs_name"
	ReasonNeedsAddress     Reason = "needs_address"
)

// The reasons for which the daemon refuses traffic whatever the policy says.
const (
	ReasonForgedSource Reason = "forged_source"
	ReasonMalformed    Reason = "malformed"
	ReasonNoName       Reason = "no_name"
	ReasonLimit        Reason = "limit"
	ReasonUnresolved   Reason = "unresolved"
	ReasonUnreachable  Reason = "unreachable"
)

var explanations = map[Reason]string{
	ReasonAllowOut:         "allow_out has %",
	ReasonDenyOut:          "deny_out has %",
	ReasonAllowOutDomains:  "allow_out_domains has %",
	ReasonDenyOutDomains:   "deny_out_domains has %",
	ReasonPeer:             "allow_out has %, and the receiver's allow_in has this sandbox",
	ReasonResolver:         "port 53 always leads to the filtering resolver",
	ReasonMetadata:         "the metadata service is always open",
	ReasonAddressNotListed: "no allow_out entry covers the address",
	ReasonNameNotListed:    "no allow_out_domains entry matches the name",
	ReasonPeerRefuses:      "no allow_in entry of the receiver covers this sandbox",
	ReasonNoSuchPeer:       "no sandbox with a network has that name or address",
	ReasonRefusedRange:     "the address is in %, which is always refused",
	ReasonHostAddress:      "the host's own addresses are always refused",
	ReasonBadName:          "it is not a DNS name",
	ReasonProtocol:         "only TCP and UDP over IPv4 are carried",
	ReasonNeedsName:        "the policy has domain rules, so the TLS server name or the HTTP Host decides",
	ReasonNeedsAddress:     "the name resolves, and allow_out must cover its address",
	ReasonForgedSource:     "the source address is not the sandbox's own",
	ReasonMalformed:        "malformed: %",
	ReasonNoName:           "the policy has domain rules, and the connection names no host: %",
	ReasonLimit:            "the sandbox is at its limit of %",
	ReasonUnresolved:       "the policy allows it, but the name did not resolve: %",
	ReasonUnreachable:      "the policy allows it, but it could not be reached: %",
}

// Verdict is an action and its grounds.
type Verdict struct {
	Action Action
	Reason Reason
	// Rule is the entry, range, limit or fault that decided, if there is one.
	Rule string
}

// Explain gives the grounds in words.
func (v Verdict) Explain() string { return strings.Replace(explanations[v.Reason], "%", v.Rule, 1) }

// Refusal is a verdict that denies.
func Refusal(reason Reason, rule string) Verdict { return Verdict{Deny, reason, rule} }
