package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

// tapSides are the two guests of a row that has no VM.
type tapSides struct {
	outside      *internet
	ours, theirs *netns.Host
	dir          string
}

func (r *rig) newTapSides(ctx context.Context) (s tapSides, err error) {
	r.runtime = api.Runtime{Name: "none", Accelerator: "host"}
	if s.dir, err = os.MkdirTemp(r.lab.dir, "egress-"); err != nil {
		return s, err
	}
	if s.outside, err = r.newInternet(); err != nil {
		return s, err
	}
	if s.ours, err = r.guestOfRouse(ctx, s.dir, s.outside.nameserver); err != nil {
		return s, err
	}
	if s.theirs, err = r.guestOfHost(); err != nil {
		return s, err
	}
	return s, r.startDnsmasq(ctx, s.dir, s.outside.origin)
}

// underLoad is a sample of clients that run side by side in a guest.
func underLoad(guest *netns.Host, clients int, client func() error) sample {
	return timing(func() error {
		var group errgroup.Group
		for range clients {
			group.Go(func() error { return guest.Do(client) })
		}
		return group.Wait()
	})
}

// handshakes times 1,000 TLS connections, 20 at a time, each of which gets one
// byte. Sessions are resumed, so that public-key arithmetic does not hide the proxies.
// With no peer the baseline's clients reach the origin itself, which no proxy can beat.
func handshakes(peer proxyPeer) setUp {
	const clients, each = 20, 50
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		sides, err := r.newTapSides(ctx)
		if err != nil {
			return nil, nil, err
		}
		origin := netip.AddrPortFrom(sides.outside.origin, 443)
		listener, err := sides.outside.Listen(origin.String())
		if err != nil {
			return nil, nil, err
		}
		r.undo = append(r.undo, listener.Close)
		public, private, _ := ed25519.GenerateKey(nil)
		certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}, &x509.Certificate{}, public, private)
		if err != nil {
			return nil, nil, err
		}
		server := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}}
		go serveOneByte(tls.NewListener(listener, server))

		config := &tls.Config{ServerName: originName, InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
		client := func(to netip.AddrPort, connect bool) func() error {
			return func() (err error) {
				for n := 0; n < each && err == nil; n++ {
					err = handshake(to, connect, config)
				}
				return err
			}
		}
		connect := false
		if peer != nil {
			connect, err = peer(ctx, r, sides.dir)
		} else if listener, err = net.Listen("tcp", tapProxy.String()); err == nil {
			r.undo = append(r.undo, listener.Close)
			go serveOneByte(tls.NewListener(listener, server))
		}
		return underLoad(sides.ours, clients, client(origin, false)), underLoad(sides.theirs, clients, client(tapProxy, connect)), err
	}
}

func serveOneByte(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = conn.Write([]byte{1})
		}()
	}
}

func handshake(to netip.AddrPort, connect bool, config *tls.Config) error {
	conn, err := dialBlocking(unix.SOCK_STREAM, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	if connect {
		fmt.Fprintf(conn, "CONNECT %[1]s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n\r\n", originName)
		response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // Its body is the tunnel.
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
	}
	got, err := io.ReadAll(tls.Client(conn, config))
	if err == nil && len(got) != 1 {
		err = fmt.Errorf("the origin sent %d bytes", len(got))
	}
	return err
}

// cachedLookups times 100,000 queries for one name, with 64 outstanding.
func cachedLookups(ctx context.Context, r *rig) (ours, baseline sample, err error) {
	const clients, window, each = 2, 32, 50_000
	sides, err := r.newTapSides(ctx)
	if err != nil {
		return nil, nil, err
	}
	query, err := new(dns.Msg).SetQuestion(originName+".", dns.TypeA).Pack()
	address := sides.outside.origin.AsSlice()
	client := func() error {
		conn, err := dialBlocking(unix.SOCK_DGRAM, tapResolver)
		if err != nil {
			return err
		}
		defer conn.Close()
		reply := make([]byte, dns.MinMsgSize)
		for sent, answered := 0, 0; answered < each; answered++ {
			// The first goes alone, since it may be the one that fills the cache.
			for ; sent < min(answered+window, each, 2*answered+1); sent++ {
				if _, err := conn.Write(query); err != nil {
					return err
				}
			}
			if n, err := conn.Read(reply); err != nil || !bytes.HasSuffix(reply[:n], address) {
				return errors.Join(fmt.Errorf("reply %d does not have the address", answered), err)
			}
		}
		return nil
	}
	return underLoad(sides.ours, clients, client), underLoad(sides.theirs, clients, client), err
}
