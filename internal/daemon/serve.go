package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/rouse-vm/rouse/cluster/node"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/rest"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/ingress/tunnel"
	"github.com/rouse-vm/rouse/internal/datadir"
	"github.com/rouse-vm/rouse/internal/locate"
	"github.com/rouse-vm/rouse/internal/version"
)

const (
	// parkLimit bounds the draining and parking of all sandboxes at shutdown.
	parkLimit = 5 * time.Minute
	// lastWords is how long responses then have to reach their callers.
	lastWords = 2 * time.Second
	// routerDrain takes its place in a router, which has nothing to park meanwhile.
	routerDrain = 5 * time.Second
)

// service is what stands behind roused's listeners.
type service struct {
	node.Doors
	// start is called once they are open, and stop once they are closed or cannot be opened.
	start func()
	stop  func() error
	// servers are those that have to be drained after stop, for at most drain.
	servers []*http.Server
	drain   time.Duration
	failed  chan error
	// about goes in the line that says that roused is ready.
	about []any
}

// routerService runs no sandboxes.
func (d *daemon) routerService() *service {
	return &service{
		Doors: d.clusterDoors(nil), start: func() {}, stop: func() error { return nil },
		drain: routerDrain, failed: make(chan error, 1), about: []any{"role", roleRouter},
	}
}

// controllerService shuts the controller down when it stops.
func (d *daemon) controllerService(ctx context.Context, control *controller.Controller) *service {
	router := ingress.New(ingress.Config{
		Backend: localBackend{control}, Domain: d.site.domain, Keys: control.Keys(), HTTPSOnly: d.PublicURL != "" && d.site.public.Scheme == "https",
		PortWait: time.Duration(d.PortWait), AnswerWait: time.Duration(d.AnswerWait), Metrics: d.registry, Logger: d.log,
	})
	newGuard := router.NewCookieGuard
	if d.member != nil {
		newGuard = ingress.NewClusterCookieGuard
	}
	tunnels := tunnel.New(tunnel.Config{
		Backend: localBackend{control}, Keys: control.Keys(), NewGuard: newGuard,
		PortWait: time.Duration(d.PortWait), Metrics: d.registry, Logger: d.log,
	})
	restAPI := rest.New(rest.Config{
		Controller: control, Keys: control.Keys(), Tunnels: tunnels.Serve, Metrics: d.registry, Version: version.String(), Logger: d.log,
	})
	publisher, runs := tunnel.NewPublisher(tunnels), control.Info(ctx).Runtime
	return &service{
		Doors: node.Doors{Ports: router.WithTunnels(rest.Audited(restAPI, tunnels)), API: restAPI, Serves: router.Serves},
		// After the router, so that no sandbox can take its address.
		start: func() { control.PublishWith(publisher) },
		stop: func() error {
			publisher.Close()
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), parkLimit)
			defer cancel()
			return control.Shutdown(ctx)
		},
		drain: lastWords, failed: make(chan error, 2),
		about: []any{"runtime", runs.Name, "accelerator", runs.Accelerator, "why", runs.Detail, "faster", cmp.Or(runs.Faster, "none")},
	}
}

func (d *daemon) newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 256 << 10,
		ErrorLog: slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
	}
}

// serve opens the doors to a service, and stops it when ctx ends.
func (d *daemon) serve(ctx context.Context, s *service, apiListener net.Listener) error {
	if err := d.dir.SetToken(d.adminToken()); err != nil {
		return errors.Join(err, s.stop())
	}
	front, err := d.startFront(ctx, s.Doors)
	if err != nil {
		return errors.Join(err, s.stop())
	}
	s.start()
	if undo, err := locate.Publish(locate.Server{API: localURL(apiListener), TokenFile: d.dir.Join(datadir.TokenFile)}); err != nil {
		d.log.Warn("rouse will need ROUSE_API and ROUSE_TOKEN to find this server", "error", err)
	} else {
		defer undo()
	}

	// The API starts last and stops first, so /healthz answers only while all is up.
	server := d.newServer(s.API)
	go func() { s.failed <- server.Serve(apiListener) }()
	d.log.Info("roused is ready", append([]any{"sandboxes", d.site.pattern(), "api", localURL(apiListener), "data", d.dir.Join("")}, s.about...)...)

	select {
	case <-ctx.Done():
	case err = <-s.failed:
	}
	d.log.Info("stopping: draining requests and parking sandboxes; a second signal leaves them running instead")
	server.SetKeepAlivesEnabled(false)
	_ = apiListener.Close()
	err = errors.Join(err, front.Stop(), s.stop())
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.drain)
	defer cancel()
	front.Drain(ctx)
	for _, server := range append([]*http.Server{server}, s.servers...) {
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	}
	return err
}
