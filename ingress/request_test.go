package ingress

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// seen is a request as the app got it.
type seen struct {
	Method, Target, Host, Body string
	Header, Trailer            http.Header
}

func recording(t *testing.T) (*rig, <-chan seen) {
	t.Helper()
	requests := make(chan seen, 1)
	return newRig(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- seen{r.Method, r.RequestURI, r.Host, string(body), r.Header, r.Trailer}
	}), requests
}

func TestTheAppGetsTheRequestAsItWasSent(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r, requests := recording(t)
			host = strings.ToUpper(host) + ":8080"
			for _, target := range []string{"/a%2fb/../{c}|%41;x?q=%zz;r=1&&s=a+b", "//x//y?", "/"} {
				r.send("PURGE "+target+" HTTP/1.1\nHost: "+host+`
Content-Length: 4
Authorization: Basic abc
X-Twice: 1
X-Twice: 2
Snake_Case: kept
Rouse-Token: secret
Rouse_Token: secret
X-Forwarded-For: 192.0.2.1
X_Forwarded_For: 192.0.2.1
X.Forwarded.Proto: https
X-Forwarded-Port: 443
Forwarded: for=192.0.2.1
Connection: X-Hop, X-Forwarded-Host
X-Hop: 1
Keep-Alive: timeout=5
TE: trailers, gzip

body`).head().want(200, "")
				want := seen{Method: "PURGE", Target: target, Host: host, Body: "body", Header: http.Header{
					"Content-Length": {"4"}, "Authorization": {"Basic abc"}, "X-Twice": {"1", "2"}, "Snake_case": {"kept"}, "Te": {"trailers"},
					"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {host}, "X-Forwarded-Proto": {"http"},
				}}
				if diff := cmp.Diff(want, <-requests); diff != "" {
					t.Error(diff)
				}
			}
		})
	}
}

func TestTheTokenSentAsABearerIsKeptFromTheApp(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r, requests := recording(t)
			r.get(host, "/", "Authorization: Bearer "+token).want(200, "")
			if got, sent := (<-requests).Header["Authorization"]; sent {
				t.Errorf("the app got %q", got)
			}
			r.get(host, "/", "Authorization: bearer  "+token, "Authorization: Bearer its-own").want(200, "")
			if diff := cmp.Diff([]string{"Bearer its-own"}, (<-requests).Header["Authorization"]); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestARequestsTrailerArrivesWithoutTheToken(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r, requests := recording(t)
			r.send("POST / HTTP/1.1\nHost: "+host+"\nTransfer-Encoding: chunked\nTrailer: Sum, Rouse-Token\n\n"+
				"2\nab\n1\nc\n0\nSum: 3\nRouse-Token: secret\n\n").head().want(200, "")
			if got := <-requests; got.Body != "abc" || !cmp.Equal(got.Trailer, http.Header{"Sum": {"3"}}) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestAnUpgradeToH2CIsIgnored(t *testing.T) {
	r, requests := recording(t)
	r.get(publicHost, "/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA").want(200, "")
	if got := (<-requests).Header; got["Upgrade"] != nil || got["Http2-Settings"] != nil {
		t.Errorf("the app got %v", got)
	}
}

// FuzzRequest checks that whatever net/http accepts reaches the app as exactly one
// request, with the same meaning.
func FuzzRequest(f *testing.F) {
	f.Add("POST /a?b HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nConnection: content-length\r\nRouse_token: t\r\n\r\nx")
	f.Add("GET http://h/a HTTP/1.0\r\nUpgrade: x\r\nConnection: upgrade\r\nA: b\r\n c\r\n\r\n")
	f.Add("GET p:g/a HTTP/1.0\r\n\r\n")
	f.Add("PUT / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\nContent-Length: 3\r\nTrailer: A\r\n\r\n0\r\n\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		in, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
		if err != nil {
			return
		}
		in.Host = publicHost // no other is routed
		out, err := newRequest(in)
		if err != nil {
			return
		}
		var head bytes.Buffer
		out.writeHead(&head)
		wire := bufio.NewReader(bytes.NewReader(head.Bytes()))
		got, err := http.ReadRequest(wire)
		if err != nil {
			t.Fatalf("%q: %v", head.String(), err)
		}
		rest, _ := io.ReadAll(wire)
		if got.Method != in.Method || got.ContentLength != in.ContentLength || !bytes.Equal(rest, out.small) ||
			got.Header.Get(TokenHeader) != "" || strings.HasPrefix(in.RequestURI, "/") && got.RequestURI != in.RequestURI {
			t.Fatalf("%q became %q", text, head.String())
		}
	})
}
