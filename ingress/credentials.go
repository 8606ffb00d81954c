package ingress

import (
	"net/http"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// The router's cookie. Browsers let no other host set the one for HTTPS.
const (
	plainCookie  = "rouse_session"
	secureCookie = "__Host-" + plainCookie
)

func cookieName(r *http.Request) string {
	if r.TLS != nil {
		return secureCookie
	}
	return plainCookie
}

// cutTicket takes every ticket out of a URL or a target, and leaves the rest of it
// byte for byte. It returns the last.
func cutTicket(target string) (rest, ticket string, found bool) {
	const prefix = api.TicketParameter + "="
	path, query, _ := strings.Cut(target, "?")
	if !strings.Contains(query, prefix) {
		return target, "", false
	}
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		value, ours := strings.CutPrefix(pair, prefix)
		if ours {
			ticket, found = value, true
		}
		return ours
	})
	if len(kept) == 0 {
		return path, ticket, found
	}
	return path + "?" + strings.Join(kept, "&"), ticket, found
}

// cookieValues returns the values of the router's cookie. There can be several: a
// page can add one of that name for another path, or for its sibling hosts. It is
// not read by net/http, so that no quoting can hide it from here or from withoutCookie.
func cookieValues(r *http.Request) (values []string) {
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); name == cookieName(r) {
				values = append(values, value)
			}
		}
	}
	return values
}

// isOurCookie reads a pair of a Cookie field, or a Set-Cookie field. A cookie that is
// set with no name is sent back as its value alone, which can then spell any name.
func isOurCookie(text string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(text, "= \t"), "=")
	name = strings.TrimSpace(name)
	return strings.EqualFold(name, plainCookie) || strings.EqualFold(name, secureCookie)
}

func withoutCookie(line string) string {
	if !strings.Contains(line, plainCookie) {
		return line
	}
	return strings.TrimSpace(strings.Join(slices.DeleteFunc(strings.Split(line, ";"), isOurCookie), ";"))
}

// editField changes each value of a field, and drops those that become empty. It
// writes to no slice, since the client's request shares them.
func editField(header http.Header, name string, edit func(string) string) {
	values := header[name]
	if !slices.ContainsFunc(values, func(value string) bool { return edit(value) != value }) {
		return
	}
	// A name with no values is not sent.
	header[name] = nil
	for _, value := range values {
		if value = edit(value); value != "" {
			header[name] = append(header[name], value)
		}
	}
}

// dropCredentials keeps our credentials from the app, wherever a client puts them.
// newRequest has already left out TokenHeader.
func (h *Handler) dropCredentials(r *request) {
	editField(r.header, "Cookie", withoutCookie)
	editField(r.header, "Referer", func(referer string) string {
		referer, _, _ = cutTicket(referer)
		return referer
	})
	// A token sent as the REST API takes it opens no port, but it is an easy slip.
	editField(r.header, "Authorization", func(value string) string {
		if h.keys.Find(value[strings.LastIndexAny(value, " \t")+1:]) != nil {
			return ""
		}
		return value
	})

	target, ticket, found := cutTicket(r.target)
	if !found {
		return
	}
	bare := *r.URL
	_, bare.RawQuery, _ = strings.Cut(target, "?")
	r.target, r.URL = target, &bare
	// A proxy in front may have copied the target into a field, such as X-Original-URI.
	for name := range r.header {
		editField(r.header, name, func(value string) string {
			if strings.Contains(value, api.TicketParameter+"="+ticket) {
				return ""
			}
			return value
		})
	}
}
