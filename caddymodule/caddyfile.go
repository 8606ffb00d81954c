package caddymodule

import (
	"github.com/caddyserver/caddy/v2/caddyconfig"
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
	httpcaddyfile.RegisterGlobalOption("rouse", func(d *caddyfile.Dispenser, earlier any) (any, error) {
		if earlier != nil {
			return nil, d.Err("the rouse option is given twice")
		}
		var app App
		err := app.UnmarshalCaddyfile(d)
		return httpcaddyfile.App{Name: "rouse", Value: caddyconfig.JSON(app, nil)}, err
	})
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler, for the global option.
//
//	rouse {
//		node       <url>
//		token_file <path>
//		ca_file    <path>
//	}
func (a *App) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); d.NextArg() {
		return d.Errf("the rouse option takes a block, and got %q", d.Val())
	}
	for d.NextBlock(0) {
		field := map[string]*string{"node": &a.Node, "token_file": &a.TokenFile, "ca_file": &a.CAFile}[d.Val()]
		if field == nil {
			return d.Errf("the rouse option has no setting %q: it has node, token_file and ca_file", d.Val())
		}
		if !d.AllArgs(field) {
			return d.ArgErr()
		}
	}
	return nil
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
//
//	on_demand_tls {
//		permission rouse
//	}
func (*Permission) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); d.NextArg() || d.NextBlock(0) {
		return d.Errf("the rouse permission has no settings, and got %q", d.Val())
	}
	return nil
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
