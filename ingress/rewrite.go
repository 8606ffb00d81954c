package ingress

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// rewriteHost makes a request look as if the app had been called at host. Origin
// and Referer follow only if they name the port itself, so that the app's own
// check against other sites' pages still works.
func (r *request) rewriteHost(host string) {
	if host == "" {
		return
	}
	public := r.Host
	r.Host = host
	for _, name := range [...]string{"Origin", "Referer"} {
		editField(r.header, name, func(address string) string { return moveURL(address, public, "http://"+host) })
	}
}

// restoreLocation turns a redirect to the rewritten Host into one that the caller can follow.
func restoreLocation(header http.Header, called *http.Request, port *api.Port) {
	editField(header, "Location", func(address string) string {
		public := "http://" + called.Host
		if called.TLS != nil {
			public = "https://" + called.Host
		}
		// Some servers add the port that they listen on.
		listening := (&url.URL{Host: port.Host}).Hostname() + ":" + strconv.Itoa(int(port.Port))
		return moveURL(moveURL(address, port.Host, public), listening, public)
	})
}

// moveURL gives an HTTP or HTTPS URL another origin, if it is on a host.
func moveURL(address, host, origin string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	if scheme != "http" && scheme != "https" || !strings.EqualFold(rest[:end], host) {
		return address
	}
	return origin + rest[end:]
}
