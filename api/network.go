package api

// NetworkMode says whether a sandbox may have a network. It is fixed at create.
type NetworkMode string

// The network modes.
const (
	NetworkByPolicy NetworkMode = "policy"
	NetworkNone     NetworkMode = "none"
)

// NetworkPolicy says which traffic a sandbox may send and receive. All else is denied.
type NetworkPolicy struct {
	AllowOut        []string `json:"allow_out,omitempty"`
	DenyOut         []string `json:"deny_out,omitempty"`
	AllowIn         []string `json:"allow_in,omitempty"`
	AllowOutDomains []string `json:"allow_out_domains,omitempty"`
	DenyOutDomains  []string `json:"deny_out_domains,omitempty"`
}
