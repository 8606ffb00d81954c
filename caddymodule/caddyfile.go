package caddymodule

import (
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func init() {
	httpcaddyfile.RegisterHandlerDirective("rouse", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		var handler Handler
		return &handler, handler.UnmarshalCaddyfile(h.Dispenser)
	})
	httpcaddyfile.RegisterDirectiveOrder("rouse", httpcaddyfile.Before, "reverse_proxy")
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
//
//	rouse [<matcher>] {
//		all_headers
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if d.NextArg() {
		return d.Errf("rouse takes no argument but a matcher, and got %q", d.Val())
	}
	for d.NextBlock(0) {
		if d.Val() != "all_headers" {
			return d.Errf("rouse has no option %q: its only one is all_headers", d.Val())
		}
		if d.NextArg() {
			return d.ArgErr()
		}
		h.AllHeaders = true
	}
	return nil
}
