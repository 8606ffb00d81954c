// Package rfc2136 is a DNS provider for Caddy's DNS challenge, by the signed dynamic
// updates that BIND, Knot, PowerDNS and others take.
//
// It is apart from package caddymodule so that a Caddy build can have another
// provider of the same name.
package rfc2136

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/libdns/libdns"
	"github.com/miekg/dns"
)

func init() { caddy.RegisterModule(Provider{}) }

const (
	updateLimit = 30 * time.Second
	// clockSkew is how far, in seconds, the server's clock may be from ours.
	clockSkew = 300
)

// Provider adds and removes TXT records.
type Provider struct {
	// Server is the zone's primary, as HOST or HOST:PORT. Required.
	Server string `json:"server"`
	// KeyFile holds a TSIG key, as tsig-keygen writes it. Required.
	KeyFile string `json:"key_file"`

	key key
}

// CaddyModule implements caddy.Module.
func (Provider) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "dns.providers.rfc2136", New: func() caddy.Module { return new(Provider) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
//
//	dns rfc2136 <server> <key file>
func (p *Provider) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); !d.AllArgs(&p.Server, &p.KeyFile) {
		return d.Err("rfc2136 takes a server and a key file")
	}
	return nil
}

// Provision implements caddy.Provisioner.
func (p *Provider) Provision(caddy.Context) error { return p.Load() }

// Load checks the server's address, and reads the key.
func (p *Provider) Load() (err error) {
	host, port, err := net.SplitHostPort(p.Server)
	if err != nil {
		host, port = strings.Trim(p.Server, "[]"), "53"
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" || strings.ContainsAny(host, "/ ") {
		return fmt.Errorf("the server must be HOST or HOST:PORT, not %q", p.Server)
	}
	p.Server = net.JoinHostPort(host, port)
	p.key, err = readKey(p.KeyFile)
	return err
}

// AppendRecords implements libdns.RecordAppender.
func (p *Provider) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return p.update(ctx, zone, records, (*dns.Msg).Insert)
}

// DeleteRecords implements libdns.RecordDeleter.
func (p *Provider) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return p.update(ctx, zone, records, (*dns.Msg).Remove)
}

func (p *Provider) update(ctx context.Context, zone string, records []libdns.Record, change func(*dns.Msg, []dns.RR)) ([]libdns.Record, error) {
	zone = dns.Fqdn(zone)
	message := new(dns.Msg).SetUpdate(zone)
	for _, record := range records {
		rr := record.RR()
		if rr.Type != "TXT" {
			return nil, errors.New("only TXT records can be changed")
		}
		header := dns.RR_Header{Name: libdns.AbsoluteName(rr.Name, zone), Rrtype: dns.TypeTXT, Ttl: uint32(rr.TTL.Seconds())}
		change(message, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{rr.Data}}})
	}
	message.SetTsig(p.key.name, p.key.algorithm, clockSkew, time.Now().Unix())
	client := dns.Client{Net: "tcp", Timeout: updateLimit, TsigSecret: map[string]string{p.key.name: p.key.secret}}
	reply, _, err := client.ExchangeContext(ctx, message, p.Server)
	// A refusal of the key cannot be signed with it, so it comes with an error too.
	if reply != nil && reply.Rcode != dns.RcodeSuccess {
		err = fmt.Errorf("it answered %s: does it know the key %s, and let it change TXT records?", dns.RcodeToString[reply.Rcode], p.key.name)
	}
	if err != nil {
		return nil, fmt.Errorf("updating %s at %s: %w", zone, p.Server, err)
	}
	return records, nil
}
