package ingress

import (
	"errors"
	"strings"
	"testing"
)

// passed is what a guard lets through of a text that comes in pieces of one size.
func passed(text string, size int) (string, error) {
	guard := &CookieGuard{namesPort: func(host string) bool { return hostName(host) == privateHost }}
	for at := 0; at < len(text); at += size {
		if err := guard.Check([]byte(text[at:min(at+size, len(text))])); err != nil {
			return text[:at], err
		}
	}
	return text, nil
}

func TestARawConnectionCarriesAnythingButTheCookieOfARoutersName(t *testing.T) {
	const ours, cookie = "Host: " + privateHost + ":15432\r\n", "Cookie: a=1; " + plainCookie + "=SECRET\r\n\r\n"
	for _, c := range []struct {
		what, text string
		cut        bool
	}{
		{"the cookie", "GET / HTTP/1.1\r\n" + ours + cookie, true},
		{"the secure cookie", "GET / HTTP/1.1\r\n" + ours + "Cookie: " + secureCookie + "=SECRET\r\n\r\n", true},
		{"after long lines", "GET /" + strings.Repeat("a", 2000) + " HTTP/1.1\r\nA: " + strings.Repeat("b", 2000) + "\r\n" + ours + cookie, true},
		{"in a later request", "OPTIONS / HTTP/1.1\r\n" + ours + "\r\nGET / HTTP/1.1\r\n" + ours + cookie, true},
		{"the app's own cookie", "GET / HTTP/1.1\r\n" + ours + "Cookie: session=SECRET\r\n\r\n", false},
		{"another host", "GET / HTTP/1.1\r\nHost: localhost:15432\r\n" + cookie, false},
		{"in a body", "PUT / HTTP/1.0\r\n\r\n" + ours + cookie, false},
		{"in another protocol", "*3\r\n$3\r\nSET\r\n" + ours + cookie, false},
	} {
		for size := 1; size <= len(c.text); size += 1 + size/64 {
			got, err := passed(c.text, size)
			if errors.Is(err, errStrayCookie) != c.cut || c.cut && strings.Contains(got, "=S") {
				t.Fatalf("%s, in pieces of %d: %v after %.300q", c.what, size, err, got)
			}
		}
	}
}

func FuzzCookieGuard(f *testing.F) {
	f.Add("\r\nCookie: "+plainCookie+"=1", uint8(3))
	f.Fuzz(func(t *testing.T, rest string, size uint8) {
		got, err := passed("GET / HTTP/1.1\r\nHost: "+privateHost+"\r\n"+rest, int(size)+1)
		if mark := string(cookieMark); strings.Contains(got, mark) || (err != nil) != strings.Contains(rest, mark) {
			t.Errorf("%v after %q", err, got)
		}
	})
}
