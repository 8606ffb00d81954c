package embedded

import (
	"encoding/json"
	"net"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/rouse-vm/rouse/caddymodule"
)

// The limits on callers.
const (
	maxRequestHeader = 64 << 10
	headerLimit      = 30 * time.Second
	// A two-way stream may be silent for far longer than Caddy's minute.
	readIdleLimit  = time.Hour
	writeIdleLimit = 5 * time.Minute
)

// Site is a Caddy that serves nothing but the router.
type Site struct {
	Listen *net.TCPAddr
	// HTTPS is nil for HTTP/1 and HTTP/2 in the clear.
	HTTPS *HTTPS
	// Redirect, if not nil, is a plain listener that sends callers to HTTPS on
	// PublicPort, and answers a CA's HTTP challenges.
	Redirect   *net.TCPAddr
	PublicPort string
}

// Config returns the configuration that serves the site.
func (s Site) Config() *Config {
	router := newServer(s.Listen, "rouse", caddymodule.Handler{AllHeaders: true})
	config := &Config{quiet: true, http: caddyhttp.App{Servers: map[string]*caddyhttp.Server{"rouse": router}}}
	if s.HTTPS == nil {
		router.Protocols, config.direct = []string{"h1", "h2c"}, true
		return config
	}
	router.TLSConnPolicies = caddytls.ConnectionPolicies{{}}
	config.setApp("tls", s.certificates())
	if s.Redirect != nil {
		origin := "https://{http.request.host}"
		if s.PublicPort != "" && s.PublicPort != strconv.Itoa(caddyhttp.DefaultHTTPSPort) {
			origin += ":" + s.PublicPort
		}
		redirect := newServer(s.Redirect, "static_response", caddyhttp.StaticResponse{
			StatusCode: "308", Headers: map[string][]string{"Location": {origin + "{http.request.uri}"}}, Close: true,
		})
		redirect.Protocols, redirect.ReadIdleTimeout = []string{"h1"}, 0
		config.http.Servers["redirect"] = redirect
	}
	return config
}

func newServer(address *net.TCPAddr, name string, handler caddy.Module) *caddyhttp.Server {
	return &caddyhttp.Server{
		Listen:            []string{address.String()},
		AutoHTTPS:         &caddyhttp.AutoHTTPSConfig{Disabled: true},
		MaxHeaderBytes:    maxRequestHeader,
		ReadHeaderTimeout: caddy.Duration(headerLimit),
		ReadIdleTimeout:   caddy.Duration(readIdleLimit),
		WriteIdleTimeout:  caddy.Duration(writeIdleLimit),
		Routes:            caddyhttp.RouteList{{HandlersRaw: []json.RawMessage{caddyconfig.JSONModuleObject(handler, "handler", name, nil)}}},
	}
}
