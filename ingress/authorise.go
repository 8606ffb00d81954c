package ingress

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/grant"
)

// longestCookie is the most that browsers allow, for a link with no expiry.
const longestCookie = 400 * 24 * time.Hour

// authorise finds the caller's grant, from memory. A public port needs none, but a
// stream that has one outlives the port's becoming private.
func (h *Handler) authorise(v *visit, r *http.Request) error {
	if h.httpsOnly && r.TLS == nil {
		// Or a proxy that is not trusted would get browsers a cookie that they also send in the clear.
		secured := *r
		secured.TLS, r = &tls.ConnectionState{}, &secured
	}
	var ticketErr, err error
	if _, ticket, found := cutTicket(r.RequestURI); found {
		v.hasTicket = true
		if ticketErr = h.admitTicket(v, r, ticket); ticketErr == nil {
			return nil
		}
	}
	// A ticket that was used is no fault in one who has its cookie: a reload sends it again.
	if token := r.Header.Get(TokenHeader); token != "" {
		err = h.admitToken(v, token)
	} else {
		err = h.admitCookie(v, r)
	}
	if v.caller != nil || v.port.Public {
		return nil
	}
	if err = cmp.Or(ticketErr, err); err != nil {
		return err
	}
	return errPrivate(v.port.Port)
}

func errPrivate(port uint16) error {
	return api.Errorf(api.CodeUnauthorized, "port %d is private: open it with a link from `rouse url`, or send a token in the %s header", port, TokenHeader)
}

func (h *Handler) admitToken(v *visit, token string) error {
	caller, err := h.keys.Authenticate(token)
	if err == nil {
		err = v.check(caller)
	}
	if err == nil {
		v.caller = caller
	}
	return err
}

// admitTicket takes a ticket or a link, and has the answer set the cookie.
func (h *Handler) admitTicket(v *visit, r *http.Request, secret string) error {
	errSpent := api.Errorf(api.CodeUnauthorized, "this link has been used, has expired or was revoked: `rouse url` makes a new one")
	caller := h.keys.Find(secret)
	if caller == nil || caller.Kind != api.TokenTicket && caller.Kind != api.TokenLink {
		return errSpent
	}
	if v.check(caller) != nil {
		return api.Errorf(api.CodeForbidden, "this link is for another sandbox or port")
	}
	// A link is its own cookie, so its visitors cost no memory and end with it.
	if caller.Kind == api.TokenTicket {
		cookie, err := h.keys.Redeem(caller)
		if api.CodeOf(err) == api.CodeTooLarge {
			return err
		}
		if secret, caller = cookie.Secret, h.keys.Find(cookie.Secret); caller == nil {
			return errSpent
		}
	}
	life := longestCookie
	if !caller.ExpiresAt.IsZero() {
		life = min(life, time.Until(caller.ExpiresAt))
	}
	v.caller, v.byCookie = caller, true
	v.setCookie = (&http.Cookie{
		Name: cookieName(r), Value: secret, Path: "/", MaxAge: int(life/time.Second) + 1,
		Secure: r.TLS != nil, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}).String()
	return nil
}

func (h *Handler) admitCookie(v *visit, r *http.Request) error {
	values := cookieValues(r)
	for _, value := range values {
		caller := h.keys.Find(value)
		if caller == nil || caller.Kind != api.TokenCookie && caller.Kind != api.TokenLink || v.check(caller) != nil {
			continue
		}
		if !h.mayUseCookie(r, v.ID) {
			return api.Errorf(api.CodeForbidden, "this request comes from another site's page, which may not use your session with this port: open the port in a tab of its own")
		}
		v.caller, v.byCookie = caller, true
		return nil
	}
	if len(values) > 0 {
		return api.Errorf(api.CodeUnauthorized, "your session with port %d has expired or was revoked: `rouse url` makes a new link", v.port.Port)
	}
	return nil
}

// dropTicketFromAddress sends a browser on to the same URL without its ticket, so
// that neither the page's scripts nor the history can read it.
func dropTicketFromAddress(w http.ResponseWriter, r *http.Request) {
	target, _, _ := cutTicket(r.URL.RequestURI())
	if strings.HasPrefix(target, "//") {
		target = "/." + target // or it would name a host
	}
	header := w.Header()
	header.Set("Location", target)
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusSeeOther)
}

func (v *visit) check(caller *grant.Grant) error {
	return caller.Check(api.CapabilityPorts, v.ID, v.port.Port)
}
