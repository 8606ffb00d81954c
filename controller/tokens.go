package controller

import (
	"context"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/access"
	"github.com/rouse-vm/rouse/internal/grant"
)

// CreateToken makes a session token, and returns once it is durable. Only the admin
// may, so no token can outdo or outlive the one that asked for it.
func (c *Controller) CreateToken(ctx context.Context, issuer *grant.Grant, request api.TokenRequest) (made api.NewToken, err error) {
	if !issuer.IsAdmin() {
		return made, api.Errorf(api.CodeForbidden, "only the admin token can make tokens")
	}
	token, life, err := access.DraftToken(request)
	if err != nil {
		return made, err
	}
	err = c.change(ctx, func() error {
		if request.Sandbox != "" {
			route, err := c.Route(request.Sandbox)
			if err != nil {
				return err
			}
			token.SandboxID = route.ID
		}
		made, err = c.issue(issuer, token, life)
		return err
	})
	return made, err
}

// issue holds the sandbox's lock, so that a removal revokes all that came before it
// and none comes after.
func (c *Controller) issue(issuer *grant.Grant, token api.Token, life time.Duration) (api.NewToken, error) {
	if token.SandboxID != "" {
		sb, err := c.sandboxes.lockLive(token.SandboxID)
		if err != nil {
			return api.NewToken{}, err
		}
		defer sb.mu.Unlock()
	}
	return c.keys.Issue(issuer, token, life)
}

// Link makes a URL that opens a port in a browser. It wakes nothing.
func (c *Controller) Link(ctx context.Context, issuer *grant.Grant, ref string, number uint16, request api.LinkRequest) (link api.Link, err error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return link, err
	}
	rec := sb.record()
	port, err := c.linkable(issuer, &rec, number)
	if err != nil {
		return link, err
	}
	token, life, err := access.DraftLink(request, rec.ID, number)
	if err != nil {
		return link, err
	}
	link.Public = port.Public
	host := rec.ref()
	if token.Kind == api.TokenLink {
		host = rec.ID // so that it outlasts a rename
	}
	if link.URL, err = access.LinkURL(c.config.PortURL(host, number), port, request); err != nil || port.Public && request.Expires == nil {
		return link, err
	}
	made, err := c.issue(issuer, token, life)
	if err == nil && token.Kind == api.TokenLink {
		err = c.db.Flush(ctx)
	}
	link.URL, link.Token = access.WithTicket(link.URL, made.Secret), &made.Token
	return link, err
}

func (c *Controller) linkable(issuer *grant.Grant, rec *record, number uint16) (port api.Port, err error) {
	if err := issuer.Check(api.CapabilityPorts, rec.ID, number); err != nil {
		return port, err
	}
	if err := c.Gates().Check(api.GatePreview); err != nil {
		return port, err
	}
	i := slices.IndexFunc(rec.Spec.Ports, func(p api.Port) bool { return p.Port == number })
	switch {
	case rec.gone():
		return port, errRemoved(rec)
	case i < 0:
		return port, api.Errorf(api.CodeNotFound, "port %[2]d of %[1]s is not open: `rouse ports open %[1]s %[2]d` opens it", rec.ref(), number)
	}
	return rec.Spec.Ports[i], c.accepting()
}

// Tokens lists the credentials that a caller may revoke, of one sandbox or of all.
func (c *Controller) Tokens(_ context.Context, caller *grant.Grant, ref string) ([]api.Token, error) {
	rec, err := c.named(ref)
	if err != nil {
		return nil, err
	}
	return c.keys.List(caller, rec.ID), nil
}

// RevokeToken ends a credential at once, even if the database cannot be written, and
// returns when that is durable.
func (c *Controller) RevokeToken(ctx context.Context, caller *grant.Grant, id string) error {
	if err := c.keys.Revoke(caller, id); err != nil {
		return err
	}
	if id == caller.ID {
		// It has just ended its own request's context.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), stepLimit)
		defer cancel()
	}
	return c.db.Flush(ctx)
}
