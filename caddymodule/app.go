// Package caddymodule adapts the router to Caddy. Import it into any Caddy build for
// the rouse directive, the rouse global option, and the rouse permission for
// on-demand certificates.
//
// In the Caddy that roused embeds they lead to that process's own router. In any
// other they relay to the roused that the global option names.
package caddymodule

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"
	"golang.org/x/net/http/httpguts"

	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/textfile"
)

func init() { caddy.RegisterModule(App{}) }

// Router is what the modules lead to.
type Router interface {
	http.Handler
	// Serves reports whether a certificate may be got for a host name. It wakes nothing.
	Serves(ctx context.Context, host string) (bool, error)
}

// Host is the roused that this Caddy runs in.
type Host struct {
	Router Router
	// Watch is shown each server that has a rouse handler, before it starts.
	Watch func(*caddyhttp.Server)
	// Storage, if not nil, is its cluster's place for certificates.
	Storage certmagic.Storage
}

// host is how modules, which Caddy makes from JSON, find it. Caddy is itself one to a process.
var host atomic.Pointer[Host]

// Embed makes the modules lead to h, until undo.
func Embed(h *Host) (undo func(), err error) {
	if !host.CompareAndSwap(nil, h) {
		return nil, errors.New("this process already runs Caddy")
	}
	return func() { host.CompareAndSwap(h, nil) }, nil
}

// HostStorage returns the Storage of the Host.
func HostStorage() (certmagic.Storage, error) {
	if h := host.Load(); h != nil && h.Storage != nil {
		return h.Storage, nil
	}
	return nil, errors.New("this roused is in no cluster")
}

// App says where roused is. The Caddy inside roused ignores its settings, so one
// Caddyfile can serve both.
type App struct {
	// Node is the URL of roused's --listen address. Required.
	Node string `json:"node,omitempty"`
	// TokenFile is a copy of relay.token from roused's data folder. Required.
	TokenFile string `json:"token_file,omitempty"`
	// CAFile holds the CAs to trust for an https node. Default: the system's.
	CAFile string `json:"ca_file,omitempty"`

	router Router
}

// CaddyModule implements caddy.Module.
func (App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "rouse", New: func() caddy.Module { return new(App) }}
}

// Provision implements caddy.Provisioner. It does not contact the node, so Caddy's
// other sites start whether or not roused runs.
func (a *App) Provision(ctx caddy.Context) error {
	if h := host.Load(); h != nil {
		a.router = h.Router
		return nil
	}
	config, err := a.relayConfig()
	if err != nil {
		return err
	}
	config.Logger = ctx.Slogger()
	a.router = ingress.NewRelay(config)
	return nil
}

func (a *App) relayConfig() (config ingress.RelayConfig, err error) {
	if a.Node == "" || a.TokenFile == "" {
		return config, errors.New("outside roused, the rouse global option must give the node and its token_file")
	}
	node, err := url.Parse(strings.TrimSuffix(expand(a.Node), "/"))
	if err != nil || node.Scheme != "http" && node.Scheme != "https" || node.Hostname() == "" ||
		*node != (url.URL{Scheme: node.Scheme, Host: node.Host}) {
		return config, errors.New("node: must be the --listen address of roused as a URL, such as http://127.0.0.1:8080")
	}
	token, err := textfile.Read(expand(a.TokenFile))
	if err != nil {
		return config, fmt.Errorf("token_file: %w", err)
	}
	if words := strings.Fields(token); len(words) != 1 || !httpguts.ValidHeaderFieldValue(words[0]) {
		return config, fmt.Errorf("token_file: %s must hold one word, as relay.token in the data folder of roused does", a.TokenFile)
	}
	config.Node, config.Token = node, strings.TrimSpace(token)
	if a.CAFile != "" {
		if config.Roots, err = textfile.Roots(expand(a.CAFile)); err != nil {
			return config, fmt.Errorf("ca_file: %w", err)
		}
	}
	return config, nil
}

// expand fills in Caddy's placeholders, and the home folder for a leading ~.
func expand(text string) string {
	if rest, atHome := strings.CutPrefix(text, "~/"); atHome {
		text = "{env.HOME}/" + rest
	}
	return caddy.NewReplacer().ReplaceKnown(text, "")
}

// Start implements caddy.App.
func (*App) Start() error { return nil }

// Stop implements caddy.App. Streams in flight outlive a reload, so it closes nothing.
func (*App) Stop() error { return nil }

// routerOf returns the router of the configuration that is being loaded.
func routerOf(ctx caddy.Context) (Router, error) {
	app, err := ctx.App("rouse")
	if err != nil {
		return nil, err
	}
	return app.(*App).router, nil
}
