package api

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

func tunnelPath(ref string, port uint16) string {
	return route("/v1/sandboxes/%s/tunnel/%s", ref, strconv.Itoa(int(port)))
}

// Dial connects to a TCP port on a sandbox's loopback, open or not. It wakes the
// sandbox, and waits for the port to listen. ctx bounds only that.
func (c *Client) Dial(ctx context.Context, ref string, port uint16) (*Tunnel, error) {
	return c.openTunnel(ctx, tunnelPath(ref, port), nil)
}

// DialAhead is Dial without the wait for the port, so that the first bytes can travel with the
// dial. A failure to connect has no code: it cuts the tunnel, and so does a park meanwhile.
// A Close gives up a dial that is still waiting, and its bytes. To be sure of them, use
// CloseWrite and read to the end.
func (c *Client) DialAhead(ctx context.Context, ref string, port uint16) (*Tunnel, error) {
	return c.openTunnel(ctx, tunnelPath(ref, port), url.Values{"ahead": {"true"}})
}

// PrepareDial checks that Dial is allowed and wakes the sandbox, but connects to nothing.
func (c *Client) PrepareDial(ctx context.Context, ref string, port uint16) (TunnelTarget, error) {
	return call[TunnelTarget](ctx, c, request{method: http.MethodPost, path: tunnelPath(ref, port)})
}

// DialSSH wakes a sandbox and connects to the SSH server that Rouse runs for it.
// That asks for no password or key: the token has let the caller in.
func (c *Client) DialSSH(ctx context.Context, ref string) (*Tunnel, error) {
	return c.openTunnel(ctx, route("/v1/sandboxes/%s/ssh", ref), nil)
}

// SSHTarget returns the host key that DialSSH will be shown. It wakes nothing.
func (c *Client) SSHTarget(ctx context.Context, ref string) (TunnelTarget, error) {
	return call[TunnelTarget](ctx, c, request{method: http.MethodGet, path: route("/v1/sandboxes/%s/ssh/host-key", ref)})
}

func (c *Client) openTunnel(ctx context.Context, path string, query url.Values) (*Tunnel, error) {
	socket, err := c.dial(ctx, path, query)
	if err != nil {
		return nil, err
	}
	return NewTunnel(socket), nil
}
