package rest

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

const tunnelDescription = `A WebSocket that carries one TCP connection. Both ends send bytes as binary messages, of which an ` +
	`empty one is a keep-alive, and the text message "eof" to half-close. Close status 1000 is a clean end; any other end, ` +
	`before "eof", is a reset. Status 4000 comes with the reason.`

// registerTunnels mounts the router's own tunnels, so that the API's address is all that a client needs.
func (s *server) registerTunnels(serve func(http.ResponseWriter, *http.Request) error) {
	const tag, port, ssh = "Tunnels", "/v1/sandboxes/{sb}/tunnel/{port}", "/v1/sandboxes/{sb}/ssh"
	socket := func(op huma.Operation) huma.Operation {
		op.Description, op.Responses = tunnelDescription, map[string]*huma.Response{"101": {Description: "Switching Protocols"}}
		return op
	}
	target := func(op huma.Operation) huma.Operation {
		op.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: content[api.TunnelTarget](s, "application/json")}}
		return op
	}
	overSSH := []api.Capability{api.CapabilityExec, api.CapabilityFiles, api.CapabilityPorts}
	open := socket(route(http.MethodGet, port, tag, "openTunnel", "Connect to a port on the sandbox's loopback"))
	open.Parameters = []*huma.Param{{
		Name: "ahead", In: "query", Schema: &huma.Schema{Type: huma.TypeBoolean},
		Description: "Switch before connecting, which saves a round trip. A failure to connect then cuts the tunnel.",
	}}
	s.stream(needs(open, api.CapabilityPorts), serve)
	s.stream(needs(target(route(http.MethodPost, port, tag, "prepareTunnel", "Check that a tunnel is allowed, and wake the sandbox")), api.CapabilityPorts), serve)
	s.stream(needs(socket(route(http.MethodGet, ssh, tag, "openSSH", "Connect to the sandbox's SSH server")), overSSH...), serve)
	s.stream(needs(target(route(http.MethodGet, ssh+"/host-key", tag, "getSSHHostKey", "Read the sandbox's public SSH host key")), overSSH...), serve)
}
