package access

import (
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

const maxLinkPath = 2048

// LinkURL gives a port's URL the domain and the path that a request names.
func LinkURL(portURL string, port api.Port, request api.LinkRequest) (string, error) {
	link, err := url.Parse(portURL)
	if err != nil {
		return "", err
	}
	if request.Domain != "" {
		name, _ := api.ParseDNSName(request.Domain)
		if !slices.Contains(port.Domains, name) {
			return "", api.Invalid("domain", "%.80q is not one of port %d's: `rouse ports list` shows them", request.Domain, port.Port)
		}
		if link.Port() != "" {
			name = net.JoinHostPort(name, link.Port())
		}
		link.Host = name
	}
	if request.Path == "" {
		return link.String(), nil
	}
	// With a slash first, nothing in it can change the host.
	whole, err := url.Parse(link.String() + request.Path)
	if err != nil || request.Path[0] != '/' || len(request.Path) > maxLinkPath || whole.Query().Has(api.TicketParameter) {
		return "", api.Invalid("path", "must be like /docs?page=2, with a / first and no ticket, of at most %d bytes", maxLinkPath)
	}
	whole.RawQuery = strings.ReplaceAll(whole.RawQuery, " ", "%20")
	return whole.String(), nil
}

// WithTicket adds a secret to a URL from LinkURL.
func WithTicket(address, secret string) string {
	address, fragment, hasFragment := strings.Cut(address, "#")
	switch {
	case strings.Contains(address, "?"):
		address += "&"
	case strings.Count(address, "/") == len("//"):
		address += "/?"
	default:
		address += "?"
	}
	if address += api.TicketParameter + "=" + secret; hasFragment {
		address += "#" + fragment
	}
	return address
}
