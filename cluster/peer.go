package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ingress"
)

const (
	connectLimit = 4 * time.Second
	redialPause  = 250 * time.Millisecond
	maxAnswer    = 16 << 20
)

// The kernel answers these probes however busy the node is, so a cut is known within
// four seconds without mistaking load for one.
var watchProbes = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 2}

// Peer is a node as one member sees it. Whether it is up is learned from a connection
// to it and not from Redis, since either can be out of reach without the other.
type Peer struct {
	Name string
	// Hop carries callers' requests.
	Hop *ingress.Hop

	tls    *tls.Config
	client *http.Client
	// hopeful connects anew for each request, even to a node that is down.
	hopeful *http.Client
	log     *slog.Logger
	stop    context.CancelFunc

	mu      sync.Mutex
	record  Record
	heardAt time.Time
	down    bool
	// life ends, and with it every connection, when the node falls silent.
	life context.Context
	cut  context.CancelFunc
}

func newPeer(record Record, config *tls.Config, log *slog.Logger) *Peer {
	p := &Peer{Name: record.Name, record: record, heardAt: time.Now(), tls: config, log: log}
	p.life, p.cut = context.WithCancel(context.Background())
	p.Hop = ingress.NewHop(p.dial)
	p.client = &http.Client{Transport: &http.Transport{
		DialTLSContext:  func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dial(ctx) },
		IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 16, DisableCompression: true,
	}}
	p.hopeful = &http.Client{Transport: &http.Transport{
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return p.connect(ctx, context.Background(), net.Dialer{Timeout: connectLimit})
		},
		DisableKeepAlives: true, DisableCompression: true,
	}}
	return p
}

// Record is the node's last word on itself.
func (p *Peer) Record() Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.record
}

// Up is true until a connection to the node fails, and again once one works.
func (p *Peer) Up() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.down
}

// silent reports whether its heartbeats have stopped, and so perhaps its other writes to Redis.
func (p *Peer) silent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.heardAt) > 2*Beat
}

// ErrDown is for a caller whose request needs the node, and was not sent.
func (p *Peer) ErrDown() *api.Error {
	return api.Errorf(api.CodeUnavailable, "node %s is down", p.Name)
}

// watch keeps one connection to the node until ctx ends.
func (p *Peer) watch(ctx context.Context) {
	defer func() { p.lose(nil, true) }()
	for {
		err := p.listen(ctx)
		if ctx.Err() != nil {
			return
		}
		// A node that is stopping still answers what it has begun.
		p.lose(err, !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET))
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
			return
		}
	}
}

func (p *Peer) listen(ctx context.Context) error {
	conn, err := p.connect(ctx, ctx, net.Dialer{Timeout: connectLimit, KeepAliveConfig: watchProbes})
	if err != nil {
		return err
	}
	defer conn.NetConn().Close()
	_, err = fmt.Fprintf(conn, "GET %s?back=%t HTTP/1.1\r\nHost: node\r\nConnection: close\r\n\r\n", PathWatch, !p.Up())
	for tick := make([]byte, 512); err == nil; {
		// This is for a process that is frozen, on a host that is not.
		_ = conn.SetReadDeadline(time.Now().Add(AskLimit))
		if _, err = conn.Read(tick); err == nil {
			p.find()
		}
	}
	return err
}

func (p *Peer) find() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		p.log.Info("a node is back", "node", p.Name)
	}
	p.down = false
}

func (p *Peer) lose(cause error, cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.down && cause != nil {
		p.log.Warn("a node is down", "node", p.Name, "address", p.record.Address, "error", cause)
	}
	if p.down = true; cut {
		p.cut()
		p.life, p.cut = context.WithCancel(context.Background())
	}
}

func (p *Peer) dial(ctx context.Context) (*tls.Conn, error) {
	p.mu.Lock()
	down, life := p.down, p.life
	p.mu.Unlock()
	if down {
		return nil, p.ErrDown()
	}
	return p.connect(ctx, life, net.Dialer{})
}

// connect returns a connection that is closed when life ends.
func (p *Peer) connect(ctx, life context.Context, dialer net.Dialer) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, AskLimit)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	conn, err := dialer.DialContext(ctx, "tcp", p.Record().Address)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(mortalConn{conn.(*net.TCPConn), context.AfterFunc(life, func() { _ = conn.Close() })}, p.tls)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = secured.NetConn().Close()
		return nil, err
	}
	return secured, nil
}

type mortalConn struct {
	*net.TCPConn
	spare func() bool
}

func (c mortalConn) Close() error {
	c.spare()
	return c.TCPConn.Close()
}

// Open makes one of a member's own requests. The status is 200 or 304.
func (p *Peer) Open(ctx context.Context, method, path string, query url.Values) (*http.Response, error) {
	return p.open(ctx, p.client, method, path, query)
}

// OpenAnyway is Open for a member that may itself have been away, and so be wrong
// about which nodes are down. Only ctx ends it.
func (p *Peer) OpenAnyway(ctx context.Context, method, path string, query url.Values) (*http.Response, error) {
	return p.open(ctx, p.hopeful, method, path, query)
}

func (p *Peer) open(ctx context.Context, client *http.Client, method, path string, query url.Values) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://node"+path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil || response.StatusCode == http.StatusOK || response.StatusCode == http.StatusNotModified {
		return response, err
	}
	defer response.Body.Close()
	why, _ := io.ReadAll(io.LimitReader(response.Body, 500))
	return nil, fmt.Errorf("node %s answered %s: %s", p.Name, response.Status, why)
}

// Ask is Open for an answer in JSON, within a time limit.
func Ask[T any](ctx context.Context, p *Peer, limit time.Duration, method, path string, query url.Values) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	response, err := p.Open(ctx, method, path, query)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	return answer, err
}

// Holds asks the node about a handle.
func (p *Peer) Holds(ctx context.Context, handle controller.Handle) (controller.Holding, error) {
	return Ask[controller.Holding](ctx, p, AskLimit, http.MethodGet, PathHolds, url.Values{"handle": {string(handle)}})
}

// Result is what came of a call to one peer.
type Result[T any] struct {
	Peer  *Peer
	Value T
	Err   error
}

// Each calls all the peers at once, and returns the results in their order.
func Each[T any](peers []*Peer, call func(*Peer) (T, error)) []Result[T] {
	results := make([]Result[T], len(peers))
	var group sync.WaitGroup
	for i, peer := range peers {
		group.Go(func() {
			results[i].Peer = peer
			results[i].Value, results[i].Err = call(peer)
		})
	}
	group.Wait()
	return results
}

// Search asks peers about a handle. It returns the one with the best hold on it, if any
// has one, and those that did not answer. It does not wait for them once it is Held.
func Search(ctx context.Context, peers []*Peer, handle controller.Handle) (holder *Peer, best controller.Holding, unheard []*Peer) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	for _, result := range Each(peers, func(p *Peer) (controller.Holding, error) {
		holding, err := p.Holds(ctx, handle)
		if holding == controller.Held {
			found()
		}
		return holding, err
	}) {
		if result.Err != nil {
			unheard = append(unheard, result.Peer)
		} else if result.Value > best {
			holder, best = result.Peer, result.Value
		}
	}
	return holder, best, unheard
}
