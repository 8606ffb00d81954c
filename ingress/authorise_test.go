package ingress

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestACredentialOpensOnlyItsOwnPortAndOnlyInItsOwnPlace(t *testing.T) {
	r := newAccessRig(t, hello)
	reader, err := r.keys.Issue(r.keys.Find(token), api.Token{Kind: api.TokenSession, Capabilities: []api.Capability{api.CapabilityRead}}, 0)
	check(t, err)
	session, link, ticket := r.forPrivate(api.TokenSession).Secret, r.forPrivate(api.TokenLink).Secret, r.forPrivate(api.TokenTicket).Secret
	for _, c := range []struct {
		target, field string
		code          api.Code
		detail        string
	}{
		{"/", "Rouse-Token: " + reader.Secret, api.CodeForbidden, "ports capability"},
		{"/", "Rouse-Token: " + r.issue(api.TokenSession, "id2", 0, 0).Secret, api.CodeForbidden, "limited to sandbox id2"},
		{"/", "Rouse-Token: " + r.issue(api.TokenSession, "id1", 80, 0).Secret, api.CodeForbidden, "limited to port 80"},
		{"/", "Rouse-Token: " + link, api.CodeUnauthorized, "secret of a link"},
		{"/?rouse_ticket=" + session, "A: b", api.CodeUnauthorized, "this link"},
		{"/?rouse_ticket=" + token, "A: b", api.CodeUnauthorized, "this link"},
		{"/?rouse_ticket=", "A: b", api.CodeUnauthorized, "this link"},
		{"/?rouse_ticket=" + r.issue(api.TokenLink, "id1", 80, 0).Secret, "A: b", api.CodeForbidden, "another sandbox or port"},
		{"/", cookieField(session), api.CodeUnauthorized, "your session"},
		{"/", cookieField(ticket), api.CodeUnauthorized, "your session"},
		{"/", cookieField(r.issue(api.TokenLink, "id2", 81, 0).Secret), api.CodeUnauthorized, "your session"},
	} {
		r.get(privateHost, c.target, c.field).wantProblem(c.code, c.detail)
	}
	r.get("81-other.test", "/?rouse_ticket="+ticket).wantProblem(api.CodeForbidden, "another sandbox")
	r.wantNoAdmission()

	r.get(privateHost, "/", "Rouse-Token: "+session).want(200, "hello")
	r.get(privateHost, "/", cookieField(link)).want(200, "hello")
	r.get(privateHost, "/?rouse_ticket="+ticket).want(200, "hello")
	r.get(publicHost, "/?rouse_ticket=stale", "Rouse-Token: stale", cookieField("stale")).want(200, "hello")
}

func TestABrowsersTicketBecomesAHostOnlyCookieWithoutAWake(t *testing.T) {
	r := newAccessRig(t, hello)
	ticket := r.forPrivate(api.TokenTicket).Secret
	target := "/a%2Fb?x=1&rouse_ticket=" + ticket + "&y=%20"
	got := r.get(privateHost, target, asBrowser)
	cookies := got.Cookies()
	if got.StatusCode != http.StatusSeeOther || got.Header.Get("Location") != "/a%2Fb?x=1&y=%20" || len(cookies) != 1 {
		t.Fatalf("got %d %v", got.StatusCode, got.Header)
	}
	c := cookies[0]
	if c.Name != plainCookie || c.Value == ticket || c.Domain != "" || c.Path != "/" || !c.HttpOnly || c.SameSite != http.SameSiteLaxMode || c.MaxAge < 11*3600 {
		t.Errorf("the cookie is %v", c)
	}
	r.get(privateHost, target).wantProblem(api.CodeUnauthorized, "has been used")
	if again := r.get(privateHost, target, asBrowser, cookieField(c.Value)); again.StatusCode != http.StatusSeeOther {
		t.Errorf("going back to the link gave %d", again.StatusCode)
	}
	r.wantNoAdmission()
	// A sibling can put a cookie of the same name in front.
	r.get(privateHost, "/", cookieField("planted")+"; "+plainCookie+"="+c.Value).want(200, "hello")
}

func TestATicketThatManyPresentAtOnceOpensOnce(t *testing.T) {
	r := newAccessRig(t, hello)
	address := "http://" + privateHost + "/?rouse_ticket=" + r.forPrivate(api.TokenTicket).Secret
	var opened atomic.Int32
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			w := httptest.NewRecorder()
			if r.handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, address, nil)); w.Code != http.StatusUnauthorized {
				opened.Add(1)
			}
		})
	}
	callers.Wait()
	if opened.Load() != 1 {
		t.Errorf("it opened %d times", opened.Load())
	}
}

func TestATicketIsNotLostToARefusedWake(t *testing.T) {
	r := newAccessRig(t, hello)
	r.locked(func() { r.refusal = api.Errorf(api.CodeWorkspaceFull, "no room") })
	got := r.get(privateHost, "/?rouse_ticket="+r.forPrivate(api.TokenTicket).Secret)
	got.wantProblem(api.CodeWorkspaceFull, "no room")
	r.locked(func() { r.refusal = nil })
	r.get(privateHost, "/", cookieField(got.Cookies()[0].Value)).want(200, "hello")
}

func TestTheRedirectStaysOnTheHost(t *testing.T) {
	r := newAccessRig(t, hello)
	base, _ := url.Parse("http://" + publicHost + "/")
	for _, path := range []string{"//elsewhere.test/", `/\elsewhere.test`, "///elsewhere.test"} {
		location := r.get(publicHost, path+"?rouse_ticket=x", asBrowser).Header.Get("Location")
		if next, err := base.Parse(strings.ReplaceAll(location, `\`, "/")); err != nil || location == "" || next.Host != publicHost {
			t.Errorf("%s leads to %q", path, location)
		}
	}
}

func TestOverHTTPSOnlyTheCookieThatNoOtherHostCanSetCounts(t *testing.T) {
	r := newAccessRig(t, hello)
	link := r.forPrivate(api.TokenLink).Secret
	ask := func(target, cookie, origin string) *httptest.ResponseRecorder {
		request, w := httptest.NewRequest(http.MethodGet, "https://"+privateHost+target, nil), httptest.NewRecorder()
		request.TLS, request.Header = &tls.ConnectionState{}, http.Header{"Cookie": {cookie}, "Origin": {origin}}
		r.handler.ServeHTTP(w, request)
		return w
	}
	if set := ask("/?rouse_ticket="+link, "", "").Header().Get("Set-Cookie"); !strings.HasPrefix(set, secureCookie+"="+link) || !strings.Contains(set, "; Secure") {
		t.Errorf("the cookie is %q", set)
	}
	got := []int{
		ask("/", secureCookie+"="+link, "https://"+privateHost).Code,
		ask("/", plainCookie+"="+link, "").Code,
		ask("/", secureCookie+"="+link, "http://"+privateHost).Code,
	}
	if !slices.Equal(got, []int{200, 401, 403}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyTheSandboxsOwnPagesAndTheUserCanUseItsCookie(t *testing.T) {
	r := newAccessRig(t, hello)
	cookie := cookieField(r.forPrivate(api.TokenLink).Secret)
	const sibling, sameSite = "http://81-other.test", "Sec-Fetch-Site: same-site\nSec-Fetch-Dest: "
	for _, c := range []struct {
		what, method, fields string
		allowed              bool
	}{
		{"a typed address", "GET", "Sec-Fetch-Site: none", true},
		{"its own form, with no referrer", "POST", "Sec-Fetch-Site: same-origin\nOrigin: null", true},
		{"its own WebSocket", "GET", "Origin: http://" + privateHost, true},
		{"a fetch from its other port", "POST", sameSite + "empty\nOrigin: http://80-id1.test", true},
		{"an image on its other port", "GET", sameSite + "image\nReferer: http://" + publicHost + "/", true},
		{"a sibling's link", "GET", sameSite + "document\nReferer: " + sibling, true},
		{"a sibling's link on plain HTTP", "GET", asBrowser + "\nReferer: " + sibling, true},
		{"a frame in the user's own app", "GET", sameSite + "iframe\nReferer: http://app.test/", true},
		{"a program", "POST", "A: b", true},

		{"a sibling's WebSocket", "GET", "Origin: " + sibling, false},
		{"a WebSocket from its name at another TCP port", "GET", "Origin: http://" + publicHost + ":15432", false},
		{"a sandboxed frame's WebSocket", "GET", "Origin: null", false},
		{"a sibling's fetch", "GET", sameSite + "empty\nOrigin: " + sibling, false},
		{"a sibling's form", "POST", sameSite + "document\nOrigin: " + sibling, false},
		{"a sibling's script", "GET", sameSite + "script", false},
		{"a sibling's script on plain HTTP", "GET", "Referer: " + sibling, false},
		{"a sibling's frame", "GET", sameSite + "iframe\nReferer: " + sibling, false},
		{"a frame that hides its page", "GET", sameSite + "iframe", false},
		{"a frame in a removed sandbox's page", "GET", sameSite + "iframe\nReferer: http://80-gone.test/", false},
		{"a fetch from the user's own app", "GET", sameSite + "empty\nOrigin: http://app.test", false},
	} {
		got := r.send(c.method + " / HTTP/1.1\nHost: " + privateHost + "\n" + cookie + "\n" + c.fields + "\n\n").head()
		if admitted := r.admitted.Swap(0) == 1; admitted != c.allowed || (got.StatusCode == http.StatusForbidden) == c.allowed {
			t.Errorf("%s got %d", c.what, got.StatusCode)
		}
	}
}

func TestWhatACookieOpensIsKeptFromCachesAndOtherPages(t *testing.T) {
	r := newAccessRig(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cross-Origin-Resource-Policy", "cross-origin")
	})
	cookie := cookieField(r.forPrivate(api.TokenLink).Secret)
	plain, told := r.get(privateHost, "/", cookie).Header, r.get(privateHost, "/", cookie, "Sec-Fetch-Site: none").Header
	if !slices.Equal(plain["Cross-Origin-Resource-Policy"], []string{"same-origin"}) || plain.Get("Content-Security-Policy") == "" ||
		told.Get("Cache-Control") != "private" || !strings.Contains(told.Get("Vary"), "Sec-Fetch-Site") || told.Get("Content-Security-Policy") != "" {
		t.Errorf("got %v and %v", plain, told)
	}
	if byToken := r.get(privateHost, "/", "Rouse-Token: "+token).Header; byToken["Vary"] != nil || byToken.Get("Cache-Control") != "private" {
		t.Errorf("a token's answer has %v", byToken)
	}
}

func TestNoCredentialReachesTheApp(t *testing.T) {
	r := newAccessRig(t, recite)
	link, session := r.forPrivate(api.TokenLink).Secret, r.forPrivate(api.TokenSession).Secret
	for _, host := range []string{privateHost, publicHost, h2cHost} {
		for _, path := range []string{"/p", "//p"} {
			target := path + "?a=%2f&rouse_ticket=" + link + "&b"
			got := r.get(host, target, "Rouse-Token: "+session, "Authorization: Bearer "+session, "Authorization: Basic theirs",
				"Cookie: first=1; "+plainCookie+"="+link+`; last="2"`, "Cookie: "+secureCookie+"="+link,
				"Referer: http://"+privateHost+"/from?rouse_ticket="+link, "X-Original-Uri: "+target).text()
			if strings.Contains(got, link) || strings.Contains(got, session) {
				t.Errorf("%s got a credential:\n%s", host, got)
			}
			for _, want := range []string{path + "?a=%2f&b\r", `Cookie: first=1; last="2"` + "\r", "Basic theirs", "/from\r"} {
				if !strings.Contains(got, want) {
					t.Errorf("%s did not get %q:\n%s", host, want, got)
				}
			}
		}
	}
}

func TestTheAppCannotSetTheRoutersCookie(t *testing.T) {
	r := newAccessRig(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Set-Cookie"] = []string{
			"rouse_session=x; Domain=test", "theirs=1", "__HOST-rouse_session=; Max-Age=0", "=rouse_session=x", "rouse_session =x",
		}
		w.WriteHeader(http.StatusEarlyHints)
	})
	for _, host := range bothProtocols {
		client := r.send("GET / HTTP/1.1\nHost: " + host + "\n\n")
		for status := 0; status != http.StatusOK; {
			got := client.head()
			if status = got.StatusCode; !slices.Equal(got.Header["Set-Cookie"], []string{"theirs=1"}) {
				t.Errorf("%s: %d sets %q", host, status, got.Header["Set-Cookie"])
			}
		}
	}
}

func FuzzATicketIsCutOutAndNothingElse(f *testing.F) {
	f.Add("/a?b=1&rouse_ticket=x&&c=?rouse_ticket=y")
	f.Fuzz(func(t *testing.T, target string) {
		rest, ticket, found := cutTicket(target)
		_, _, left := cutTicket(rest)
		if left || !found && rest != target || found && !strings.Contains(target, api.TicketParameter+"="+ticket) {
			t.Errorf("%q became %q and %q", target, rest, ticket)
		}
	})
}

func FuzzNoCookieThatCouldOpenAPortIsPassedOn(f *testing.F) {
	f.Add(`a="; rouse_session=x; b=";__Host-rouse_session=y`)
	f.Fuzz(func(t *testing.T, line string) {
		passed := withoutCookie(line)
		for _, state := range []*tls.ConnectionState{nil, {}} {
			if left := cookieValues(&http.Request{TLS: state, Header: http.Header{"Cookie": {passed}}}); len(left) > 0 {
				t.Errorf("%q became %q", line, passed)
			}
		}
	})
}
