package ingress

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/grant"
)

// firstReview is how long a visit stands on the check at its start. Most end sooner,
// and so never contend for the contexts that all of a port's visits share.
const firstReview = 20 * time.Millisecond

// visit is one request's stay at a port. It is the writer of the answer, whose head
// it has the last word on, and it ends the stay when the right to it ends.
type visit struct {
	http.ResponseWriter
	called  *http.Request
	backend Backend

	// Set before watch, and then never changed.
	target
	// caller is nil if it has no credential for this port.
	caller    *grant.Grant
	hasTicket bool
	byCookie  bool
	setCookie string
	leash     *grant.Leash

	mu sync.Mutex
	// The watches on the route and on the credential. unwatchRoute is nil once the visit is over.
	unwatchRoute, unwatchCaller func() bool
	hijacked                    net.Conn
}

// WriteHeader also sees interim responses, whose cookies some browsers take.
func (v *visit) WriteHeader(status int) {
	header := v.Header()
	editField(header, "Set-Cookie", func(value string) string {
		if isOurCookie(value) {
			return ""
		}
		return value
	})
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		if v.port != nil && v.port.Host != "" {
			restoreLocation(header, v.called, v.port)
		}
		if v.setCookie != "" {
			header.Add("Set-Cookie", v.setCookie)
		}
		if v.setCookie != "" || v.byCookie && !v.port.Public {
			shieldResponse(header, v.called)
		} else if v.caller != nil && !v.port.Public {
			// A cache in front does not know Rouse-Token for a credential.
			header.Add("Cache-Control", "private")
		}
	}
	v.ResponseWriter.WriteHeader(status)
}

func (v *visit) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(v.ResponseWriter).Hijack()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.hijacked = conn
	if err == nil && v.leash.Cause() != nil {
		_ = conn.Close()
	}
	return conn, buffered, err
}

func (v *visit) Unwrap() http.ResponseWriter { return v.ResponseWriter }

// watch returns the request with a context that ends once it would be refused.
func (v *visit) watch() *http.Request {
	ctx, leash := grant.NewLeash(v.called.Context(), v.ResponseWriter)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.leash = leash
	v.unwatchRoute = time.AfterFunc(firstReview, v.review).Stop
	return v.called.WithContext(ctx)
}

// review runs after firstReview, and then whenever the route or the credential has changed.
func (v *visit) review() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.unwatchRoute == nil {
		return
	}
	v.unwatchRoute()
	route, err := v.backend.Route(v.ID)
	if err == nil {
		err = v.qualifies(route)
	}
	if err == nil {
		v.unwatchRoute = context.AfterFunc(route.Current, v.review)
		if v.unwatchCaller == nil && v.caller != nil && !v.caller.IsAdmin() {
			v.unwatchCaller = context.AfterFunc(v.caller.Life, v.review)
		}
		return
	}
	v.leash.Cut(err)
	if v.hijacked != nil {
		_ = v.hijacked.Close()
	}
}

// qualifies says why the request would now be refused, if it would. A rename is no reason.
func (v *visit) qualifies(route Route) error {
	port := route.find(v.port.Port)
	switch {
	case !route.Gates.On(api.GatePreview):
		return route.Gates.Check(api.GatePreview)
	case port == nil:
		return api.Errorf(api.CodeNotFound, "port %d was closed", v.port.Port)
	case v.domain != "" && !slices.Contains(port.Domains, v.domain):
		return api.Errorf(api.CodeNotFound, "%s no longer leads to this port", v.domain)
	case port.Public:
		return nil
	case v.caller == nil:
		return errPrivate(port.Port)
	default:
		return context.Cause(v.caller.Life)
	}
}

// end stops watching, and returns why the visit was cut short, if it was.
func (v *visit) end() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.unwatchRoute()
	v.unwatchRoute = nil
	if v.unwatchCaller != nil {
		v.unwatchCaller()
	}
	v.leash.Release()
	return v.leash.Cause()
}
