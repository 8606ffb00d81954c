package daemon

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/cluster/node"
	"github.com/rouse-vm/rouse/ingress"
)

// front is the embedded Caddy, which SIGUSR1 reloads as it does any Caddy.
type front struct {
	*embedded.Front
	endReloads  context.CancelFunc
	reloadsDone chan struct{}
}

// startFront returns nil for a node, which takes no callers. A nil front can be stopped and drained.
func (d *daemon) startFront(ctx context.Context, doors node.Doors) (_ *front, err error) {
	if !d.Cluster.routes() {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1) // there is nothing to reload
		return nil, embedded.NotifyReady()
	}
	var caddy *embedded.Front
	dir := d.dir.Join("caddy")
	start := func(storage embedded.Storage) (err error) {
		caddy, err = embedded.Start(d.site.caddy, storage, &ingress.Gateway{
			Router: doors.Ports, RouterServes: doors.Serves, API: doors.API, APIHost: d.site.apiHost,
			Proxies: d.site.proxies, RelayToken: d.dir.RelayToken,
		}, d.log)
		return err
	}
	if d.member == nil {
		err = start(embedded.Storage{Dir: dir})
	} else {
		err = d.member.startShared(ctx, d.site.caddy, dir, start)
	}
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
	if f == nil {
		return nil
	}
	f.endReloads()
	<-f.reloadsDone
	return f.Front.Stop()
}

// Drain waits, after Stop, until the requests in flight have ended or ctx has.
func (f *front) Drain(ctx context.Context) {
	if f != nil {
		f.Front.Drain(ctx)
	}
}
