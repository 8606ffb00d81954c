package spec

import (
	"cmp"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

const (
	maxPorts       = 64
	maxDomains     = 16 // of one port
	maxNoWakePaths = 16
	maxURLPath     = 512
)

var hostPattern = regexp.MustCompile(`^([a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:.]{2,45}\])(:[1-9][0-9]{0,4})?$`)

func checkPorts(field string, ports []api.Port) error {
	if err := checkCount(field, len(ports), maxPorts); err != nil {
		return err
	}
	for i, port := range ports {
		if port.Port == 0 {
			return api.Invalid(item(field, i)+".port", "is 0; it must be from 1 to 65535")
		}
		if hasPort(ports[:i], port.Port) {
			return api.Invalid(item(field, i)+".port", "%d is given twice; give each port once", port.Port)
		}
		port = tidy(port)
		if err := checkPort(item(field, i)+".", port); err != nil {
			return err
		}
		for _, earlier := range ports[:i] {
			if shared := Shared(port, tidy(earlier)); shared != "" {
				return api.Invalid(item(field, i), "ports %d and %d both have %s, which can lead to only one", earlier.Port, port.Port, shared)
			}
		}
	}
	return nil
}

// tidy gives each valid setting its one spelling, in a copy.
func tidy(port api.Port) api.Port {
	each := func(values []string, change func(string) string) (changed []string) {
		for _, value := range values {
			changed = append(changed, change(value))
		}
		return changed
	}
	// A colon would end the path in a port's shorthand.
	path := func(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), ":", "%3A") }
	port.URL, port.Host = "", strings.ToLower(strings.TrimSpace(port.Host))
	port.ReadyPath, port.NoWakePaths = path(port.ReadyPath), each(port.NoWakePaths, path)
	port.Domains = each(port.Domains, func(text string) string {
		if name, ok := api.ParseDNSName(text); ok {
			return name
		}
		return text
	})
	if address, err := api.ParsePublish(port.Publish); err == nil {
		port.Publish = address.String()
	}
	return port
}

func checkPort(prefix string, port api.Port) error {
	if port.Host != "" && !hostPattern.MatchString(port.Host) {
		return api.Invalid(prefix+"host", "%.80q is not HOST[:PORT], like localhost or localhost:5173", port.Host)
	}
	if port.ReadyPath != "" {
		if err := checkURLPath(prefix+"ready_path", port.ReadyPath); err != nil {
			return err
		}
	}
	for i, path := range port.NoWakePaths {
		field := item(prefix+"no_wake_paths", i)
		if err := checkURLPath(field, path); err != nil {
			return err
		}
		if strings.ContainsAny(strings.TrimSuffix(path, "*"), "*?") {
			return api.Invalid(field, "%.80q may have a * only at its end, and no query", path)
		}
	}
	for i, domain := range port.Domains {
		if _, ok := api.ParseDNSName(domain); !ok || !strings.Contains(domain, ".") {
			return api.Invalid(item(prefix+"domains", i), "%.80q is not a full DNS name like app.example.com: "+
				"write no scheme, port or *, and an international name in its xn-- form", domain)
		}
	}
	if _, err := api.ParsePublish(port.Publish); err != nil && port.Publish != "" {
		return api.Invalid(prefix+"publish", "%v", err)
	}
	return cmp.Or(checkCount(prefix+"no_wake_paths", len(port.NoWakePaths), maxNoWakePaths), checkCount(prefix+"domains", len(port.Domains), maxDomains))
}

func checkURLPath(field, path string) error {
	_, err := url.PathUnescape(path)
	if err != nil || !strings.HasPrefix(path, "/") || len(path) > maxURLPath ||
		strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }) {
		return api.Invalid(field, "%.80q must be a URL's path like /healthz, percent-encoded, of at most %d bytes", path, maxURLPath)
	}
	return nil
}

// Shared names a domain or a published address that two checked ports both claim, if there is one.
func Shared(a, b api.Port) string {
	for _, domain := range a.Domains {
		if slices.Contains(b.Domains, domain) {
			return "the domain " + domain
		}
	}
	if a.Publish == "" || b.Publish == "" {
		return ""
	}
	x, _ := netip.ParseAddrPort(a.Publish)
	y, _ := netip.ParseAddrPort(b.Publish)
	if x.Port() == y.Port() && (x.Addr() == y.Addr() || x.Addr().IsUnspecified() || y.Addr().IsUnspecified()) {
		return "the published address " + b.Publish
	}
	return ""
}

// Inherited returns s as a fork or a restore has it: without what only one sandbox can hold.
func (s *Spec) Inherited() Spec {
	child := *s
	child.Ports = slices.Clone(s.Ports)
	for i := range child.Ports {
		child.Ports[i].Domains, child.Ports[i].Publish = nil, ""
	}
	return child
}

func hasPort(ports []api.Port, number uint16) bool {
	return slices.ContainsFunc(ports, func(p api.Port) bool { return p.Port == number })
}

// openPorts returns base with each of own added or put in its place, in order of number.
func openPorts(base, own []api.Port) []api.Port {
	// The sort is stable and compacting keeps the first, so own's win.
	all := slices.Concat(own, base)
	slices.SortStableFunc(all, func(a, b api.Port) int { return cmp.Compare(a.Port, b.Port) })
	for i := range all {
		all[i] = tidy(all[i])
	}
	return slices.CompactFunc(all, func(a, b api.Port) bool { return a.Port == b.Port })
}
