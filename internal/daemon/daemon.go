// Package daemon wires the parts of roused together, and starts and stops them in order.
package daemon

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"
	redislog "github.com/redis/go-redis/v9/logging"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/datadir"
	"github.com/rouse-vm/rouse/internal/textfile"
	"github.com/rouse-vm/rouse/internal/version"
	"github.com/rouse-vm/rouse/ttl"
)

// daemon is what the steps of Run share.
type daemon struct {
	Options
	log      *slog.Logger
	site     site
	dir      *datadir.Dir
	registry *prometheus.Registry
	// member is nil outside a cluster.
	member *member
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
	client, err := connectRedis(options)
	if err != nil {
		return err
	}
	if d.member, err = readMember(options.Cluster); err != nil {
		return err
	}
	defer d.member.close()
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
	if err := d.meet(client); err != nil {
		return err
	}
	if !options.Cluster.runsSandboxes() {
		return d.serve(ctx, d.routerService(), apiListener)
	}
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
		Domain: string(d.site.domain), APIHost: string(d.site.apiHost), AdminToken: d.adminToken(),
		Version: version.String(), NodeName: d.nodeName(), DiskReserve: options.DiskReserve, Metrics: d.registry, Logger: log,
	})
	if err != nil {
		return errors.Join(err, driver.Close())
	}
	service := d.controllerService(ctx, control)
	if d.member != nil {
		if err := d.join(ctx, service, control, images); err != nil {
			return errors.Join(err, service.stop())
		}
	}
	return d.serve(ctx, service, apiListener)
}

// connectRedis returns nil without --redis.
func connectRedis(o Options) (client *redis.Client, err error) {
	redislog.Disable() // an outage is reported once, and not at every dial
	if o.Redis == "" {
		return nil, nil
	}
	var roots *x509.CertPool
	if o.RedisCAFile != "" {
		if roots, err = textfile.Roots(o.RedisCAFile); err != nil {
			return nil, fmt.Errorf("--redis-ca-file: %w", err)
		}
	}
	if client, err = ttl.Connect(o.Redis, roots); err != nil {
		return nil, fmt.Errorf("--redis: must be like redis://HOST:PORT/0 or unix:///PATH: %w", err)
	}
	return client, nil
}
