// Package controller runs the lifecycle of a node's sandboxes.
//
// states.go has the table of states and transitions, and each operation has a
// file of its own. They are built from these parts:
//
//	sandbox     one sandbox's record, its one operation, and the gate for its requests
//	registry    finds sandboxes by ID and name
//	operations  runs accepted work to its end, whatever becomes of the caller
//	machines    the steps that start, save and stop a guest
//	line        the wakes that wait for room
//	snapshots   the list of snapshots, and who is reading each
//
// Locks are taken in the order Controller.changing, sandbox.mu, and then any
// other. None is held across a call to a guest or a sync.
package controller

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/access"
	"github.com/rouse-vm/rouse/controller/capacity"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/journal"
	"github.com/rouse-vm/rouse/controller/network"
	"github.com/rouse-vm/rouse/controller/space"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/controller/workspace"
	"github.com/rouse-vm/rouse/internal/durable"
)

// subnet is where sandboxes get their addresses.
var subnet = netip.MustParsePrefix("10.88.0.0/16")

// Config is what a Controller is made of.
type Config struct {
	Dir string
	// Driver is closed by Shutdown.
	Driver Driver
	Images Images
	// Deadlines is run by the Controller, from New to Shutdown.
	Deadlines Deadlines
	// Egress is the guests' way out, if they have one.
	Egress   network.Daemon
	Capacity api.Resources
	Cores    int
	PortURL  func(ref string, port uint16) string
	// Domain is the name under which PortURL puts ports.
	Domain string
	// APIHost, if not empty, is the API's name beside the ports, which no port can have.
	APIHost string
	// AdminToken may do everything. If it is empty, nothing may.
	AdminToken string
	Version    string
	NodeName   string
	// HostBoot names this boot of the host. By default it is the kernel's boot ID.
	HostBoot string
	// DiskReserve is the free space that new work must leave where Dir is.
	DiskReserve api.Size
	// Metrics and Logger may be nil.
	Metrics prometheus.Registerer
	Logger  *slog.Logger
}

// Deadlines keeps idle deadlines.
type Deadlines interface {
	Arm(id string, at time.Time)
	Touch(id string, idle time.Duration)
	Disarm(id string)
	Run(ctx context.Context, nominate func(id string), rebuild func())
	Up() bool
}

// node is what all the parts share.
type node struct {
	db        *store.DB
	history   *history.Log
	ledger    *capacity.Ledger
	space     space.Reserve
	deadlines Deadlines
	driver    Driver
	journal   *journal.Store
	network   *network.Link
	metrics   *metrics
	log       *slog.Logger
	// serving ends when Shutdown begins.
	serving context.Context
	gates   atomic.Pointer[api.Gates]
	// held counts the callers that wait for any sandbox.
	held atomic.Int64
	// firstExpiry is no later than the end of any absolute TTL.
	firstExpiry earliest
}

// Controller is the lifecycle's public face. It is safe for concurrent use.
type Controller struct {
	*node
	config     Config
	limits     spec.Node
	sandboxes  *registry
	operations *operations
	machines   *machines
	snapshots  *snapshots
	line       *line
	addresses  *capacity.Addresses
	images     workspace.Images
	templates  workspace.Templates
	vault      workspace.Vault
	keys       *access.Keys

	publisher   atomic.Pointer[Publisher]
	cluster     atomic.Pointer[Cluster]
	stopServing context.CancelFunc
	// changing orders the requests that check names, keys and secrets and then use them.
	changing sync.Mutex
	// supplied is what the cluster has supplied to the holder of changing.
	supplied []Handle
	// importing is shared by imports, whose images have no name yet, and keeps the sweep out.
	importing sync.RWMutex
}

// New opens a controller's folder, and takes over whatever an earlier process left.
func New(ctx context.Context, config Config) (*Controller, error) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if err := os.Mkdir(config.Dir, 0o700); err == nil {
		if err := durable.SyncDir(filepath.Dir(config.Dir)); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	db, err := store.Open(filepath.Join(config.Dir, "rouse.db"), config.Logger)
	if err != nil {
		return nil, err
	}
	c := &Controller{
		node: &node{
			db: db, ledger: capacity.NewLedger(config.Capacity), deadlines: config.Deadlines,
			space:  space.Reserve{Dir: config.Dir, Size: config.DiskReserve},
			driver: config.Driver, network: network.NewLink(config.Egress, config.Logger), log: config.Logger,
		},
		config: config, limits: spec.Node{Cores: config.Cores, Subnet: subnet, NoEgress: config.Egress.Socket == ""},
		sandboxes: newRegistry(), line: newLine(),
	}
	c.serving, c.stopServing = context.WithCancel(context.Background())
	c.operations = newOperations(c.node)
	if err = c.open(ctx); err == nil {
		err = c.recoverAll(ctx)
	}
	if err != nil {
		c.stopServing()
		return nil, errors.Join(err, c.close())
	}
	c.operations.background(func(context.Context) { c.deadlines.Run(c.serving, c.nominate, c.rearm) })
	c.operations.background(func(context.Context) { c.serveLine() })
	c.operations.background(func(context.Context) { c.every(dueInterval, c.startWhatIsDue) })
	c.operations.background(func(context.Context) { c.watchOverdrafts() })
	c.operations.background(func(context.Context) { c.every(pruneInterval, c.prune) })
	c.operations.background(func(context.Context) { c.every(trimInterval, c.trimTrail) })
	return c, nil
}

// open reads the parts that are stored.
func (c *Controller) open(ctx context.Context) (err error) {
	if c.history, err = history.Open(c.db); err != nil {
		return err
	}
	if c.vault, err = workspace.OpenVault(c.db, filepath.Join(c.config.Dir, "secrets.key")); err != nil {
		return err
	}
	if c.journal, err = journal.Open(filepath.Join(c.config.Dir, "journal")); err != nil {
		return err
	}
	if c.snapshots, err = openSnapshots(c.node); err != nil {
		return err
	}
	base, err := c.config.Images.Base(ctx)
	if err != nil {
		return fmt.Errorf("build the base image: %w", err)
	}
	c.images = workspace.NewImages(c.db, base)
	c.templates = workspace.NewTemplates(c.db, c.limits)
	policy, err := c.templates.Policy()
	if err != nil {
		return err
	}
	c.setGates(policy.Gates)
	if c.keys, err = access.Open(c.db, c.config.AdminToken); err != nil {
		return err
	}
	if err := c.openAddresses(); err != nil {
		return err
	}
	c.machines = &machines{node: c.node, operations: c.operations, secrets: courier{c.vault, &c.changing}}
	c.metrics = newMetrics(c.config.Metrics, c.node, c.sandboxes, c.config.Capacity)
	return nil
}

// Info describes the node.
func (c *Controller) Info(context.Context) api.Info {
	return api.Info{
		Version: c.config.Version, Runtime: c.driver.Runtime(), Cores: c.config.Cores,
		Capacity: c.config.Capacity, Reserved: c.ledger.Reserved(), RedisUp: c.deadlines.Up(), Egress: c.network.Status(),
	}
}

// Journal holds the output and the processes of sandboxes, by ID.
func (c *Controller) Journal() *journal.Store { return c.journal }

// Keys finds credentials, for the router and the API.
func (c *Controller) Keys() *access.Keys { return c.keys }

// change makes one change under the changing lock, and returns once it is durable.
func (c *Controller) change(ctx context.Context, do func() error) error {
	if err := c.inOrder(do); err != nil {
		return err
	}
	return c.db.Flush(ctx)
}

// tryInOrder is one try of inOrder.
func (c *Controller) tryInOrder(supplied []Handle, do func() error) (err error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.supplied = supplied
	if err := c.accepting(); err != nil {
		return err
	}
	c.db.Together(func() { err = do() })
	return err
}

// accepting says why no new work may start, if none may.
func (n *node) accepting() error {
	switch {
	case n.serving.Err() != nil:
		return errStopping
	case n.db.Overloaded():
		return api.Errorf(api.CodeUnavailable, "the server cannot write its database: its log has the cause")
	}
	return nil
}
