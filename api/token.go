package api

import "time"

// TicketParameter is the query parameter of a link that holds its secret.
const TicketParameter = "rouse_ticket"

// Capability is something that a session token may do.
type Capability string

// The capabilities. Whatever none of them covers is for the admin token alone.
const (
	// CapabilityRead reads sandboxes, with their logs, processes, events, operations and snapshots.
	CapabilityRead Capability = "read"
	// CapabilityMetrics reads sandboxes' stats, and the server's metrics.
	CapabilityMetrics Capability = "metrics"
	// CapabilityPorts reaches private ports, opens tunnels and makes links.
	CapabilityPorts Capability = "ports"
	// CapabilityExec runs, joins and signals programs, by SSH too.
	CapabilityExec Capability = "exec"
	// CapabilityFiles reads and writes files.
	CapabilityFiles Capability = "files"
	// CapabilityLifecycle parks and wakes.
	CapabilityLifecycle Capability = "lifecycle"
)

// Capabilities lists every capability.
func Capabilities() []Capability {
	return []Capability{CapabilityRead, CapabilityMetrics, CapabilityPorts, CapabilityExec, CapabilityFiles, CapabilityLifecycle}
}

// TokenKind says how a credential is used.
type TokenKind string

// The kinds of credential.
const (
	// TokenAdmin may do everything. It is in the server's data folder.
	TokenAdmin TokenKind = "admin"
	// TokenSession is sent in a header, to the API or to a port.
	TokenSession TokenKind = "session"
	// TokenLink is part of a URL, and opens one port for anyone until it expires.
	TokenLink TokenKind = "link"
	// TokenTicket is part of a URL, and opens one port once.
	TokenTicket TokenKind = "ticket"
	// TokenCookie is what a ticket is exchanged for.
	TokenCookie TokenKind = "cookie"
)

// Token describes a credential.
type Token struct {
	ID           string       `json:"id"`
	Kind         TokenKind    `json:"kind"`
	Name         string       `json:"name,omitempty"`
	Capabilities []Capability `json:"capabilities"`
	SandboxID    string       `json:"sandbox_id,omitempty" doc:"The only sandbox that it is for."`
	Port         uint16       `json:"port,omitempty" doc:"The only port that it is for."`
	IssuerID     string       `json:"issuer_id,omitempty" doc:"The session token that it came from, and ends with."`
	CreatedAt    time.Time    `json:"created_at"`
	ExpiresAt    time.Time    `json:"expires_at,omitzero"`
}

// TokenRequest asks for a session token.
type TokenRequest struct {
	Name         string       `json:"name,omitempty" doc:"A reminder of what it is for."`
	Capabilities []Capability `json:"capabilities"`
	Sandbox      string       `json:"sandbox,omitempty" doc:"Limit it to the sandbox with this ID or name."`
	Port         uint16       `json:"port,omitempty" minimum:"1" doc:"Limit it to one port. It must then have a sandbox, and no capability but ports."`
	Expires      *Duration    `json:"expires,omitempty" doc:"How long it lasts: 24h by default, or none for no limit."`
}

// NewToken is a session token with its secret, which is never shown again.
type NewToken struct {
	Token
	Secret string `json:"token"`
}

// LinkRequest asks for a URL that opens a port in a browser.
type LinkRequest struct {
	Name    string    `json:"name,omitempty" doc:"A reminder of what it is for."`
	Path    string    `json:"path,omitempty" doc:"The path and query to open. / by default."`
	Domain  string    `json:"domain,omitempty" doc:"One of the port's custom domains, to use as the host name."`
	Expires *Duration `json:"expires,omitempty" doc:"Makes it reusable for this long, or with none until it is revoked. Without this it works once, within 5m."`
}

// Link is a URL that opens a port. It is never shown again.
type Link struct {
	URL    string `json:"url"`
	Public bool   `json:"public" doc:"The port is public."`
	Token  *Token `json:"token,omitempty" doc:"The credential in the URL. A public port needs none, unless the link is to expire."`
}

// Permissions is what a caller can do in a workspace.
type Permissions struct {
	Token Token `json:"token" doc:"The caller's own."`
	Gates Gates `json:"gates"`
}
