package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/caddymodule"
	"github.com/rouse-vm/rouse/ingress"
)

// site is where sandboxes' ports are served.
type site struct {
	caddy  *caddymodule.Config
	domain ingress.Domain
	// public has the scheme and TCP port that callers use.
	public *url.URL
}

func (s site) portURL(ref string, port uint16) string { return s.domain.PortURL(s.public, ref, port) }

// pattern shows the form of a port's URL.
func (s site) pattern() string { return strings.Replace(s.portURL("NAME", 0), "//0-", "//PORT-", 1) }

// readSite reads the flags and the Caddyfile. It opens no port.
func readSite(o Options) (s site, err error) {
	var publicDomain ingress.Domain
	if o.PublicURL != "" {
		if s.public, publicDomain, err = parsePublicURL(o.PublicURL); err != nil {
			return s, fmt.Errorf("--public-url: %w", err)
		}
	}
	if s.domain, err = ingress.ParseDomain(cmp.Or(o.Domain, string(publicDomain), "localhost")); err != nil {
		return s, fmt.Errorf("--domain: %w", err)
	}
	if o.Caddyfile != "" {
		if s.caddy, err = caddymodule.ReadCaddyfile(o.Caddyfile); err != nil {
			return s, fmt.Errorf("--caddyfile: %w", err)
		}
	}
	return s, nil
}

// reserve makes sure that the site's ports are free, since Caddy would share one
// with another server in silence. It settles what port 0 is to be.
func (s *site) reserve(address string) error {
	flag, addresses := "--listen", []string{address}
	if s.caddy != nil {
		var err error
		if addresses, err = s.caddy.Addresses(); err != nil {
			return fmt.Errorf("--caddyfile: %w", err)
		}
		flag = "--caddyfile"
	}
	for _, address := range addresses {
		listener, err := listen(flag, address)
		if err != nil {
			return err
		}
		_ = listener.Close()
		if s.caddy == nil {
			s.caddy = caddymodule.RouterOnly(listener.Addr().String())
			s.public = cmp.Or(s.public, &url.URL{Scheme: "http", Host: listener.Addr().String()})
		}
	}
	s.public = cmp.Or(s.public, s.caddy.Origin())
	return nil
}

func listen(flag, address string) (net.Listener, error) {
	_, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return nil, fmt.Errorf("%s: must be HOST:PORT with a port up to 65535, such as 127.0.0.1:8080, not %q", flag, address)
	}
	listener, err := net.Listen("tcp", address)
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
