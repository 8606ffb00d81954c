// Package daemon wires the parts of roused together, and starts and stops them in order.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"
	redislog "github.com/redis/go-redis/v9/logging"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/rest"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/ingress/tunnel"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/datadir"
	"github.com/rouse-vm/rouse/internal/locate"
	"github.com/rouse-vm/rouse/internal/version"
	"github.com/rouse-vm/rouse/ttl"
)

const (
	// parkLimit bounds the draining and parking of all sandboxes at shutdown.
	parkLimit = 5 * time.Minute
	// lastWords is how long responses then have to reach their callers.
	lastWords = 2 * time.Second
)

// daemon is what the steps of Run share.
type daemon struct {
	Options
	log      *slog.Logger
	site     site
	dir      *datadir.Dir
	registry *prometheus.Registry
}

// Run serves until ctx ends, and then parks every running sandbox with its memory.
func Run(ctx context.Context, options Options, log *slog.Logger) (err error) {
	defer keepHeadroom()()
	d := &daemon{Options: options, log: log, registry: prometheus.NewRegistry()}
	d.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	// Flags that are wrong are refused before anything is written.
	if err := options.check(); err != nil {
		return err
	}
	if d.site, err = readSite(options); err != nil {
		return err
	}
	redislog.Disable() // ttl reports an outage once, and not at every dial
	var client *redis.Client
	if options.Redis != "" {
		if client, err = ttl.Connect(options.Redis); err != nil {
			return fmt.Errorf("--redis: must be like redis://HOST:PORT/0 or unix:///PATH: %w", err)
		}
	}
	apiListener, err := listen("--api", options.API)
	if err != nil {
		return err
	}
	defer apiListener.Close()
	if err := d.site.reserve(options); err != nil {
		return err
	}

	if d.dir, err = datadir.Open(options.Data); err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	defer d.dir.Close()
	if client == nil {
		private, err := ttl.StartPrivate(ctx, d.dir.Join("redis"), log)
		if err != nil {
			return err
		}
		defer private.Close()
		client = private.Connect()
	}
	defer client.Close()
	egress, stopEgress, err := d.startEgress(ctx)
	if err != nil {
		return err
	}
	defer stopEgress()

	images, err := image.NewStore(d.dir.Join("images"), assets.BusyBox())
	if err != nil {
		return err
	}
	driver, err := d.newDriver(ctx, images)
	if err != nil {
		return err
	}
	control, err := controller.New(ctx, controller.Config{
		Dir: d.dir.Join("controller"), Driver: driver, Images: images, Egress: egress,
		Deadlines: ttl.New(client, d.dir.Installation, log),
		Capacity:  options.Capacity, Cores: runtime.NumCPU(), PortURL: d.site.portURL,
		Domain: string(d.site.domain), APIHost: string(d.site.apiHost), AdminToken: d.dir.Token,
		Version: version.String(), NodeName: "local", DiskReserve: options.DiskReserve, Metrics: d.registry, Logger: log,
	})
	if err != nil {
		return errors.Join(err, driver.Close())
	}
	return d.serve(ctx, control, apiListener)
}

// serve opens the doors to a controller, and shuts it down when ctx ends.
func (d *daemon) serve(ctx context.Context, control *controller.Controller, apiListener net.Listener) error {
	router := ingress.New(ingress.Config{
		Backend: localBackend{control}, Domain: d.site.domain, Keys: control.Keys(), HTTPSOnly: d.PublicURL != "" && d.site.public.Scheme == "https",
		PortWait: time.Duration(d.PortWait), AnswerWait: time.Duration(d.AnswerWait), Metrics: d.registry, Logger: d.log,
	})
	tunnels := tunnel.New(tunnel.Config{
		Backend: localBackend{control}, Keys: control.Keys(), NewGuard: router.NewCookieGuard,
		PortWait: time.Duration(d.PortWait), Metrics: d.registry, Logger: d.log,
	})
	restAPI := rest.New(rest.Config{
		Controller: control, Keys: control.Keys(), Tunnels: tunnels.Serve, Metrics: d.registry, Version: version.String(), Logger: d.log,
	})
	front, err := d.startFront(router.WithTunnels(rest.Audited(restAPI, tunnels)), restAPI, router.Serves)
	if err != nil {
		return errors.Join(err, park(ctx, control))
	}
	// After the router, so that no sandbox can take its address.
	publisher := tunnel.NewPublisher(tunnels)
	control.PublishWith(publisher)
	if undo, err := locate.Publish(locate.Server{API: localURL(apiListener), TokenFile: d.dir.Join(datadir.TokenFile)}); err != nil {
		d.log.Warn("rouse will need ROUSE_API and ROUSE_TOKEN to find this server", "error", err)
	} else {
		defer undo()
	}

	// The API starts last and stops first, so /healthz answers only while all is up.
	server := &http.Server{
		Handler:           restAPI,
		ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 256 << 10,
		ErrorLog: slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(apiListener) }()
	runs := control.Info(ctx).Runtime
	d.log.Info("roused is ready", "sandboxes", d.site.pattern(), "api", localURL(apiListener), "data", d.dir.Join(""),
		"runtime", runs.Name, "accelerator", runs.Accelerator, "why", runs.Detail, "faster", cmp.Or(runs.Faster, "none"))

	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	d.log.Info("stopping: draining requests and parking sandboxes; a second signal leaves them running instead")
	server.SetKeepAlivesEnabled(false)
	_ = apiListener.Close()
	publisher.Close()
	err = errors.Join(err, front.Stop(), park(ctx, control))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	front.Drain(ctx)
	if server.Shutdown(ctx) != nil {
		_ = server.Close()
	}
	return err
}

func park(ctx context.Context, control *controller.Controller) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), parkLimit)
	defer cancel()
	return control.Shutdown(ctx)
}
