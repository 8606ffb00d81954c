package daemon

import (
	"context"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/ingress"
)

// front is the embedded Caddy, which SIGUSR1 reloads as it does any Caddy.
type front struct {
	*embedded.Front
	endReloads  context.CancelFunc
	reloadsDone chan struct{}
}

func (d *daemon) startFront(router, rest http.Handler, serves func(host string) bool) (*front, error) {
	dir := d.dir.Join("caddy")
	caddy, err := embedded.Start(d.site.caddy, dir, &ingress.Gateway{
		Router: router, RouterServes: serves, API: rest, APIHost: d.site.apiHost,
		Proxies: d.site.proxies, RelayToken: d.dir.RelayToken,
	}, d.log)
	if err != nil {
		return nil, err
	}
	if https := d.site.flags.HTTPS; https != nil && https.Internal {
		d.log.Info("certificates are from the internal CA, which no client trusts until it is given the root", "root", filepath.Join(dir, embedded.RootFile))
	}

	ctx, cancel := context.WithCancel(context.Background())
	f := &front{Front: caddy, endReloads: cancel, reloadsDone: make(chan struct{})}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	go func() {
		defer close(f.reloadsDone)
		for serving := d.site; ; {
			select {
			case <-asked:
				serving = d.reload(caddy, serving)
			case <-ctx.Done():
				return
			}
		}
	}()
	return f, nil
}

// reload reads the Caddyfile and the certificate files again, and returns what is then served.
func (d *daemon) reload(caddy *embedded.Front, serving site) site {
	next, err := serving.reread(d.Options)
	if err == nil {
		err = caddy.Load(next.caddy)
	}
	if err != nil {
		d.log.Error("cannot reload, so nothing has changed", "error", err)
		return serving
	}
	d.log.Info("reloaded the sites and certificates")
	return next
}

// Stop closes the listeners. Requests in flight go on.
func (f *front) Stop() error {
	f.endReloads()
	<-f.reloadsDone
	return f.Front.Stop()
}
