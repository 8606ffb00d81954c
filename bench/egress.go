package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

const originName = "origin.example.com"

var originOnly = api.NetworkPolicy{AllowOutDomains: []string{originName}}

// internet is a network namespace with one origin, and a DNS server that knows it.
type internet struct {
	*netns.Host
	origin     netip.Addr
	nameserver netip.AddrPort
}

func (r *rig) newInternet() (_ *internet, err error) {
	i := new(internet)
	if i.Host, err = netns.NewHost(); err != nil {
		return nil, err
	}
	r.undo = append(r.undo, i.Close)
	if i.origin, err = i.NewAddress(); err != nil {
		return nil, err
	}
	i.nameserver = netip.AddrPortFrom(i.origin, 53)
	conn, err := i.ListenPacket(i.nameserver.String())
	if err != nil {
		return nil, err
	}
	r.undo = append(r.undo, conn.Close)
	go func() { _ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(i.answer)) }()
	return i, nil
}

func (i *internet) answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	if reply.RecursionAvailable = true; len(query.Question) == 1 && query.Question[0].Qtype == dns.TypeA {
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 3600}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: i.origin.AsSlice()}}
	}
	_ = w.WriteMsg(reply)
}

// userNetworking shows the plain guest the host's loopback as userHost.
const (
	userHost       = "10.0.0.1"
	userNetworking = "user,net=10.0.0.0/24,host=" + userHost + ",ipv6=off"
	// ordinaryNIC turns ARP on, and sets the only MTU that user networking has.
	ordinaryNIC = "echo 0x1003 > /sys/class/net/eth0/flags && echo 1500 > /sys/class/net/eth0/mtu"
)

// guestDownload times curl in a guest. Ours goes through the proxy, under a domain
// rule. The plain guest is filtered by nothing, and looks up no name.
func guestDownload(size api.Size) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		outside, err := r.newInternet()
		if err != nil {
			return nil, nil, err
		}
		far, farErr := outside.Listen(netip.AddrPortFrom(outside.origin, 80).String())
		near, err := net.Listen("tcp", "127.0.0.1:0")
		if err := errors.Join(farErr, err); err != nil {
			return nil, nil, err
		}
		for _, listener := range []net.Listener{far, near} {
			r.undo = append(r.undo, listener.Close)
			go func() { _ = http.Serve(listener, zeros(size)) }()
		}

		idle := workload{debian: true, command: []string{"sleep", "infinity"}, port: 80, memory: 512 * api.MiB}
		if err := r.start(ctx, idle, "--dns-upstream", outside.nameserver.String()); err != nil {
			return nil, nil, err
		}
		request := r.request()
		request.NetworkPolicy = &originOnly
		op, createErr := r.Await(r.Client.Create(ctx, request, ""))
		plain, err := r.newPlainGuest(ctx)
		if err := errors.Join(createErr, err); err != nil {
			return nil, nil, err
		}
		plain.netdev = userNetworking
		if err := plain.boot(ctx); err != nil {
			return nil, nil, err
		}
		host, err := plain.useNetwork(ctx)
		if err != nil {
			return nil, nil, err
		}

		curl := func(host string) []string {
			return []string{"/usr/bin/curl", "-fsS", "-o", "/dev/null", "-w", "%{size_download}", "http://" + host}
		}
		whole := func(output string, err error) error {
			if err == nil && output != fmt.Sprint(int64(size)) {
				err = fmt.Errorf("curl said %q", output)
			}
			return err
		}
		return timing(func() error {
				result, err := r.Client.Exec(ctx, op.SandboxID, api.ExecRequest{Program: api.Program{Command: curl(originName)}})
				return whole(result.Stdout+result.Stderr, err)
			}), timing(func() error {
				_, output, err := plain.guest.Run(ctx, curl(fmt.Sprint(host, ":", near.Addr().(*net.TCPAddr).Port)), 5*time.Minute)
				return whole(output, err)
			}), nil
	}
}

func zeros(size api.Size) http.HandlerFunc {
	block := make([]byte, api.MiB)
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.FormatInt(int64(size), 10))
		for range size / api.MiB {
			_, _ = w.Write(block)
		}
	}
}
