package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/ingress"
)

// site is where sandboxes' ports are served.
type site struct {
	caddy *embedded.Config
	// flags is what caddy is made from, without a Caddyfile.
	flags embedded.Site
	// addresses are a Caddyfile's.
	addresses []string

	domain, apiHost ingress.Domain
	proxies         ingress.Proxies
	// public has the scheme and TCP port that callers use.
	public *url.URL
}

func (s site) portURL(ref string, port uint16) string { return s.domain.PortURL(s.public, ref, port) }

// pattern shows the form of a port's URL.
func (s site) pattern() string { return strings.Replace(s.portURL("NAME", 0), "//0-", "//PORT-", 1) }

// readSite reads the flags, and the files that they name. It opens no port.
func readSite(o Options) (s site, err error) {
	if err := o.checkSite(o.Caddyfile != ""); err != nil {
		return s, err
	}
	var publicDomain ingress.Domain
	if o.PublicURL != "" {
		if s.public, publicDomain, err = parsePublicURL(o.PublicURL); err != nil {
			return s, fmt.Errorf("--public-url: %w", err)
		}
	}
	if s.domain, err = ingress.ParseDomain(cmp.Or(o.Domain, string(publicDomain), "localhost")); err != nil {
		return s, fmt.Errorf("--domain: %w", err)
	}
	if s.proxies, err = ingress.ParseProxies(o.TrustedProxies); err != nil {
		return s, fmt.Errorf("--trusted-proxies: %w", err)
	}
	if o.APIHost != "" {
		if s.apiHost, err = ingress.ParseDomain(o.APIHost); err != nil {
			return s, fmt.Errorf("--api-host: %w", err)
		}
	}
	if !o.Cluster.routes() {
		return s, nil
	}
	return s, s.readFiles(o)
}

func (s *site) readFiles(o Options) (err error) {
	if o.Caddyfile == "" {
		s.flags.HTTPS, err = o.readHTTPS(s.domain)
		return err
	}
	if s.caddy, err = embedded.ReadCaddyfile(o.Caddyfile); err == nil {
		s.addresses, err = s.caddy.Addresses()
	}
	if err != nil {
		return fmt.Errorf("--caddyfile: %w", err)
	}
	return nil
}

// reserve makes sure that the site's ports are free, since Caddy would share one
// with another server in silence. It settles what port 0 is to be.
func (s *site) reserve(o Options) (err error) {
	switch {
	case !o.Cluster.routes():
	case o.Caddyfile != "":
		s.public, err = cmp.Or(s.public, s.caddy.Origin()), s.reserveBeyond(nil)
	default:
		err = s.reserveFlags(o)
	}
	if err == nil && s.apiHost != "" && s.public.Scheme != "https" {
		return errors.New("--api-host: tokens would cross the network in the clear: serve HTTPS, or give the https --public-url of what does")
	}
	return err
}

func (s *site) reserveFlags(o Options) error {
	listener, err := listen("--listen", o.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	s.flags.Listen = listener.Addr().(*net.TCPAddr)
	own := &url.URL{Scheme: "http", Host: listener.Addr().String()}
	if s.flags.HTTPS != nil {
		if own.Scheme = "https"; own.Port() == "80" {
			return errors.New("--listen: port 80 is for plain HTTP: give it to --redirect-listen, and listen on 443")
		}
	}
	s.public = cmp.Or(s.public, own)
	if o.RedirectListen != "" {
		redirect, err := listen("--redirect-listen", o.RedirectListen)
		if err != nil {
			return err
		}
		defer redirect.Close()
		s.flags.Redirect, s.flags.PublicPort = redirect.Addr().(*net.TCPAddr), s.public.Port()
	}
	s.caddy = s.flags.Config()
	return nil
}

// reserveBeyond checks a Caddyfile's addresses, but for those that are already ours.
func (s *site) reserveBeyond(ours []string) error {
	for _, address := range s.addresses {
		if slices.Contains(ours, address) {
			continue
		}
		listener, err := listen("--caddyfile", address)
		if err != nil {
			return err
		}
		_ = listener.Close()
	}
	return nil
}

// reread returns the site as its files now have it.
func (s site) reread(o Options) (site, error) {
	ours := s.addresses
	if err := s.readFiles(o); err != nil {
		return s, err
	}
	if o.Caddyfile == "" {
		s.caddy = s.flags.Config()
	}
	return s, s.reserveBeyond(ours)
}

func listen(flag, address string) (net.Listener, error) {
	return listenWith(net.ListenConfig{}, flag, address)
}

func listenWith(config net.ListenConfig, flag, address string) (net.Listener, error) {
	_, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return nil, fmt.Errorf("%s: must be HOST:PORT with a port up to 65535, such as 127.0.0.1:8080, not %q", flag, address)
	}
	listener, err := config.Listen(context.Background(), "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s: %s is already in use: stop what listens there, or choose another port", flag, address)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// localURL is how a program on this host reaches a listener.
func localURL(listener net.Listener) string {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + address.String()
}
