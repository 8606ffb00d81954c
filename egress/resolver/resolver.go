package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"
)

const (
	// cacheBytes bounds the cache, by an estimate of its memory.
	cacheBytes = 32 << 20
	// Each server gets attempts tries of attemptTime, within lookupTime in all.
	attempts    = 2
	attemptTime = 2 * time.Second
	lookupTime  = 8 * time.Second
)

// Servers lists the upstream servers as HOST:PORT. They must recurse.
type Servers func() ([]string, error)

// FromList reads servers that are written as IP or HOST:PORT.
func FromList(given []string) (Servers, error) {
	var servers []string
	for _, text := range given {
		server := strings.TrimSpace(text)
		if _, err := netip.ParseAddr(server); err == nil {
			server = net.JoinHostPort(server, "53")
		}
		host, port, err := net.SplitHostPort(server)
		if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 || host == "" {
			return nil, fmt.Errorf("%q is not an IP address or HOST:PORT, such as 192.0.2.1 or localhost:5353", text)
		}
		servers = append(servers, server)
	}
	return func() ([]string, error) { return servers, nil }, nil
}

// FromFile reads the servers from a resolv.conf at each use, and so follows a
// host that moves between networks.
func FromFile(path string) Servers {
	return func() ([]string, error) {
		config, err := dns.ClientConfigFromFile(path)
		if err != nil {
			return nil, err
		}
		var servers []string
		for _, server := range config.Servers {
			servers = append(servers, net.JoinHostPort(server, config.Port))
		}
		if len(servers) == 0 {
			return nil, fmt.Errorf("%s has no nameserver", path)
		}
		return servers, nil
	}
}

// Resolver is safe for concurrent use. The names that it is given are in lower
// case, with no final dot.
type Resolver struct {
	servers Servers
	// preferred is the index of the server that answered last.
	preferred atomic.Int32
	lookups   singleflight.Group

	mu    sync.RWMutex
	cache map[key]*Answer
	bytes int
}

type key struct {
	name  string
	qtype uint16
}

// New returns a resolver with an empty cache.
func New(servers Servers) *Resolver {
	return &Resolver{servers: servers, cache: map[key]*Answer{}}
}

// Cached returns an answer that is still fresh, or nil.
func (r *Resolver) Cached(name string, qtype uint16) *Answer {
	r.mu.RLock()
	a := r.cache[key{name, qtype}]
	r.mu.RUnlock()
	if a == nil || !a.fresh() {
		return nil
	}
	return a
}

// Lookup asks upstream. Callers with the same question share one exchange.
func (r *Resolver) Lookup(name string, qtype uint16) (*Answer, error) {
	a, err, _ := r.lookups.Do(fmt.Sprint(qtype, " ", name), func() (any, error) {
		question := dns.Question{Name: name + ".", Qtype: qtype, Qclass: dns.ClassINET}
		reply, err := r.ask(question)
		if err != nil {
			return nil, err
		}
		a := newAnswer(question, reply)
		if a.fresh() {
			r.keep(key{name, qtype}, a)
		}
		return a, nil
	})
	if err != nil {
		return nil, err
	}
	return a.(*Answer), nil
}

func (r *Resolver) keep(k key, a *Answer) {
	cost := func(a *Answer) int { return 512 + 10*a.size }
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.cache[k]; old != nil {
		r.bytes -= cost(old)
	}
	r.cache[k] = a
	r.bytes += cost(a)
	// A map is walked from a random place.
	for victim, old := range r.cache {
		if r.bytes <= cacheBytes {
			break
		}
		delete(r.cache, victim)
		r.bytes -= cost(old)
	}
}

func (r *Resolver) ask(question dns.Question) (*dns.Msg, error) {
	servers, err := r.servers()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTime)
	defer cancel()
	first := int(r.preferred.Load())
	for try := 0; try < attempts*len(servers) && ctx.Err() == nil; try++ {
		index := (first + try) % len(servers)
		var reply *dns.Msg
		if reply, err = exchange(ctx, servers[index], question); err == nil {
			r.preferred.Store(int32(index))
			return reply, nil
		}
	}
	return nil, errors.Join(err, ctx.Err())
}

func exchange(ctx context.Context, server string, question dns.Question) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(question.Name, question.Qtype).SetEdns0(maxUDP, false)
	client := dns.Client{Timeout: attemptTime}
	reply, _, err := client.ExchangeContext(ctx, query, server)
	// A server that ignores our size sends more than is read, which then does not parse.
	if reply != nil && (reply.Truncated || err != nil) {
		client.Net = "tcp"
		reply, _, err = client.ExchangeContext(ctx, query, server)
	}
	switch {
	case err != nil:
		return nil, err
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])
	case !reply.Response || len(reply.Question) != 1 || reply.Question[0].Qtype != question.Qtype || !strings.EqualFold(reply.Question[0].Name, question.Name):
		return nil, fmt.Errorf("%s answered another question", server)
	}
	return reply, nil
}
