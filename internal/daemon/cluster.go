package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/cluster/certs"
	clusterfront "github.com/rouse-vm/rouse/cluster/front"
	"github.com/rouse-vm/rouse/cluster/node"
	"github.com/rouse-vm/rouse/cluster/trust"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/durable"
)

// member is a roused's place in a cluster.
type member struct {
	key       trust.Key
	identity  trust.Identity
	directory cluster.Directory
	storage   *certs.Storage
	// These are a node's.
	listener net.Listener
	node     node.Config
}

// readMember returns nil outside a cluster. It writes nothing.
func readMember(o ClusterOptions) (m *member, err error) {
	if o.KeyFile == "" {
		return nil, nil
	}
	m = new(member)
	if m.key, err = trust.ReadKey(o.KeyFile); err != nil {
		return nil, fmt.Errorf("--cluster-key: %w", err)
	}
	if o.runsSandboxes() {
		if m.listener, err = listenWith(net.ListenConfig{KeepAliveConfig: node.Probes}, "--cluster-listen", o.Listen); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *member) close() {
	if m == nil {
		return
	}
	if m.listener != nil {
		_ = m.listener.Close()
	}
	if m.directory.Roster != nil {
		m.directory.Roster.Close()
	}
}

func (d *daemon) nodeName() string {
	if d.member == nil {
		return aloneName
	}
	return d.member.node.Name
}

// meet reads the cluster, and refuses to go on if this roused does not fit it.
func (d *daemon) meet(client *redis.Client) error {
	m, path := d.member, d.dir.Join(node.StateFile)
	state, err := node.ReadState(path)
	switch {
	case err != nil:
		return fmt.Errorf("--data: %w", err)
	case state.Name != "" && (m == nil || !d.Cluster.runsSandboxes()):
		return fmt.Errorf("--data: this is the folder of node %s of a cluster: start it as a node with --cluster-key, or to run it alone delete %s", state.Name, path)
	case m == nil:
		return nil
	}
	m.node = node.Config{
		Address: cmp.Or(d.Cluster.Address, d.Cluster.Listen), Installation: d.dir.Installation, Domain: string(d.site.domain),
		Owner: d.Cluster.Owner, State: state, StatePath: path, Logger: d.log,
	}
	if d.Cluster.runsSandboxes() {
		if m.node.Name, err = d.Cluster.name(state.Name); err != nil {
			return err
		}
	}
	if m.identity, err = m.key.Identity(m.node.Name); err != nil {
		return err
	}
	m.directory = cluster.Directory{Redis: client, Roster: cluster.NewRoster(client, m.key, m.identity, state.Nodes, d.log)}
	m.directory.Roster.Register(d.registry)
	m.storage, m.node.Directory = certs.New(client, m.key), m.directory
	return m.node.Check()
}

// adminToken is stored only by serve, so that a folder which cannot join keeps its own.
func (d *daemon) adminToken() string {
	if d.member == nil {
		return d.dir.Token
	}
	return d.member.key.AdminToken()
}

// clusterDoors lead to the whole cluster.
func (d *daemon) clusterDoors(local *clusterfront.Local) node.Doors {
	front := clusterfront.New(clusterfront.Config{
		Directory: d.member.directory, Domain: d.site.domain, AdminToken: d.adminToken(), Local: local, Metrics: d.registry, Logger: d.log,
	})
	return node.Doors{Ports: front.Ports(), API: front.API(), Serves: front.Serves}
}

// join serves a controller's doors to the other members, and gives callers the cluster's in their place.
func (d *daemon) join(ctx context.Context, s *service, control *controller.Controller, images *image.Store) error {
	config := d.member.node
	config.Controller, config.Images = control, images
	joined, err := node.Join(ctx, config)
	if err != nil {
		return err
	}
	server := d.newServer(joined.Handler(s.Doors))
	s.servers = append(s.servers, server)
	s.Doors = d.clusterDoors(&clusterfront.Local{Holds: control.Holds, Ports: s.Ports})
	s.about = append(s.about, "node", config.Name, "members", config.Address)
	start, stop := s.start, s.stop
	s.start = func() {
		start()
		go func() {
			if err := server.Serve(tls.NewListener(d.member.listener, d.member.identity.Server())); !errors.Is(err, http.ErrServerClosed) {
				s.failed <- err
			}
		}()
		joined.Announce()
	}
	s.stop = func() error {
		joined.Leave()
		return stop()
	}
	return nil
}

// startShared starts Caddy on the cluster's certificates.
func (m *member) startShared(ctx context.Context, config *embedded.Config, dir string, start func(embedded.Storage) error) error {
	if !config.UsesStorage() {
		return start(embedded.Storage{Dir: dir, Shared: m.storage})
	}
	// Caddy takes no lock when it makes its internal CA, and two routers must not each make one.
	const lock = "start"
	if err := m.storage.Lock(ctx, lock); err != nil {
		return fmt.Errorf("--redis: the certificates are there: %w", err)
	}
	defer func() { _ = m.storage.Unlock(ctx, lock) }()
	if err := start(embedded.Storage{Dir: dir, Shared: m.storage}); err != nil {
		return err
	}
	go m.storage.Keep(ctx)
	// Clients are to be given the root, so it is also where it would be without a cluster.
	root, err := m.storage.Load(ctx, embedded.RootFile)
	if err != nil {
		return nil // There is an internal CA only if a site uses it.
	}
	path := filepath.Join(dir, embedded.RootFile)
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), durable.WriteFile(path, root, 0o600))
}
