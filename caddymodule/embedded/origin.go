package embedded

import (
	"bytes"
	"cmp"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// findRouter returns the first server with a rouse handler, or nil.
func (c *Config) findRouter() *caddyhttp.Server {
	for _, name := range slices.Sorted(maps.Keys(c.http.Servers)) {
		server := c.http.Servers[name]
		// Handlers nest, as JSON, in others of any kind. In a string the quotes would be escaped.
		if bytes.Contains(caddyconfig.JSON(server, nil), []byte(`"handler":"rouse"`)) {
			return server
		}
	}
	return nil
}

// Origin has the scheme and port of the first site with the rouse directive.
func (c *Config) Origin() *url.URL {
	server := c.findRouter()
	address, _ := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceAll(server.Listen[0], ""))
	port := int(address.StartPort)
	origin := &url.URL{Scheme: "http", Host: address.Host}
	if port != 0 {
		origin.Host = net.JoinHostPort(address.Host, strconv.Itoa(port))
	}
	// A site at an http:// address is one that automatic HTTPS is told to skip.
	named := bytes.Contains(caddyconfig.JSON(server.Routes, nil), []byte(`"host":`))
	skipped := server.AutoHTTPS != nil && (server.AutoHTTPS.Disabled || len(server.AutoHTTPS.Skip) > 0)
	if port != cmp.Or(c.http.HTTPPort, caddyhttp.DefaultHTTPPort) && (len(server.TLSConnPolicies) > 0 || named && !skipped) {
		origin.Scheme = "https"
	}
	return origin
}
