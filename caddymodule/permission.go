package caddymodule

import (
	"context"
	"fmt"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
)

func init() { caddy.RegisterModule(Permission{}) }

// askLimit bounds the question to a node, for which a handshake waits.
const askLimit = 5 * time.Second

// Permission allows on-demand certificates for the host names that lead to a port.
type Permission struct {
	router Router
}

// CaddyModule implements caddy.Module.
func (Permission) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "tls.permission.rouse", New: func() caddy.Module { return new(Permission) }}
}

// Provision implements caddy.Provisioner.
func (p *Permission) Provision(ctx caddy.Context) (err error) {
	p.router, err = routerOf(ctx)
	return err
}

// CertificateAllowed implements caddytls.OnDemandPermission.
func (p *Permission) CertificateAllowed(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	known, err := p.router.Serves(ctx, name)
	if err == nil && !known {
		err = fmt.Errorf("%q leads to no sandbox: %w", name, caddytls.ErrPermissionDenied)
	}
	return err
}

var _ caddytls.OnDemandPermission = (*Permission)(nil)
