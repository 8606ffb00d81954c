package ingress

import (
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// Domain is the name under which ports are served, as <port>-<id or name>.<domain>.
// It is in lower case, with no dot at either end.
type Domain string

// maxDomain leaves room, in a name of 253 bytes, for one more label.
const maxDomain = 253 - 64

// ParseDomain reads a domain in any letter case, with or without a final dot.
func ParseDomain(text string) (Domain, error) {
	name, ok := api.ParseDNSName(text)
	if len(name) > maxDomain || !ok {
		return "", fmt.Errorf("%q is not a DNS name of at most %d characters, such as localhost or sandboxes.example.com", text, maxDomain)
	}
	return Domain(name), nil
}

// PortURL is the URL of a sandbox's port, with the scheme and TCP port of front.
func (d Domain) PortURL(front *url.URL, ref string, port uint16) string {
	host := fmt.Sprintf("%d-%s.%s", port, ref, d)
	if p := front.Port(); p != "" && (front.Scheme != "http" || p != "80") && (front.Scheme != "https" || p != "443") {
		host = net.JoinHostPort(host, p)
	}
	return front.Scheme + "://" + host
}

// hostName is a Host in lower case, without its port and its final dot.
func hostName(host string) string {
	host, _, _ = strings.Cut(host, ":")
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// split reads a request's Host.
func (d Domain) split(host string) (ref string, port uint16, ok bool) {
	label, domain, _ := strings.Cut(hostName(host), ".")
	digits, ref, _ := strings.Cut(label, "-")
	number, err := strconv.ParseUint(digits, 10, 16)
	// With no leading zeros a port has one spelling, and so one origin.
	if err != nil || digits[0] == '0' || ref == "" || len(label) > 2*63 || domain != string(d) {
		return "", 0, false
	}
	return ref, uint16(number), true
}
