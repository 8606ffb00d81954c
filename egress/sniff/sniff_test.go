package sniff_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/rouse-vm/rouse/egress/sniff"
)

// tape is a connection that plays some bytes and records others.
type tape struct {
	net.Conn
	played   io.Reader
	recorded bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.played.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.recorded.Write(p) }

func realHello(name string) []byte {
	conn := &tape{played: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return conn.recorded.Bytes()
}

func TestHelloReadsARealClientsName(t *testing.T) {
	hello := realHello("example.com")
	name, taken, err := sniff.Hello(iotest.OneByteReader(bytes.NewReader(hello)))
	if name != "example.com" || !bytes.Equal(taken, hello) || err != nil {
		t.Errorf("got %q, %d of %d bytes, %v", name, len(taken), len(hello), err)
	}
}

func TestHelloSaysWhyThereIsNoName(t *testing.T) {
	twice := realHello("example.com")
	// The extension for supported versions becomes a second server name.
	twice = bytes.Replace(twice, []byte{0, 43, 0, 5}, []byte{0, 0, 0, 5}, 1)
	for want, input := range map[string]string{
		"no server name": string(realHello("")),
		"several":        string(twice),
		"not a TLS":      "GET / HTTP/1.1\r\n",
		"malformed":      "\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00",
		"over 64 KiB":    "\x16\x03\x01\x00\x04\x01\x00\xf0\x00" + strings.Repeat("\x16\x03\x01\x00\x01\x00", 20000),
	} {
		_, _, err := sniff.Hello(strings.NewReader(input))
		if _, ok := errors.AsType[sniff.Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func FuzzHelloAgreesWithATLSServer(f *testing.F) {
	f.Add(realHello("example.com"))
	f.Add(realHello(""))
	f.Fuzz(func(t *testing.T, input []byte) {
		name, taken, err := sniff.Hello(bytes.NewReader(input))
		if err != nil {
			return
		}
		if !bytes.HasPrefix(input, taken) {
			t.Fatal("the bytes changed")
		}
		_ = tls.Server(&tape{played: bytes.NewReader(input)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName != name {
				t.Fatalf("we read %q, and a server %q", name, hello.ServerName)
			}
			return nil, io.EOF
		}}).Handshake()
	})
}

const start = "POST / HTTP/1.1\r\nHost: a.com\r\n"

var (
	accepted = map[string]string{
		"\r\nGET / HTTP/1.0\nhOsT:\ta.com:80 \n\n":                          "GET / HTTP/1.0\r\nhOsT:\ta.com:80 \r\n\r\n",
		"GET http://A.com:80/x HTTP/1.1\r\nHost: a.com\r\n\r\n":             "GET http://A.com:80/x HTTP/1.1\r\nHost: a.com\r\n\r\n",
		start + "Upgrade: H2C\r\nContent-Length: 2\r\n\r\nhi":               start + "Content-Length: 2\r\n\r\nhi",
		start + "Transfer-Encoding: Chunked\r\n\r\n02;x\r\nhi\r\n0\r\n\r\n": start + "Transfer-Encoding: Chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
	}
	refused = map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                                               "no Host",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                                     "not an HTTP/1",
		"GET /\rHost:b.com HTTP/1.1\r\nHost: a.com\r\n\r\n":                    "not an HTTP/1",
		"CONNECT b.com:443 HTTP/1.1\r\nHost: a.com\r\n\r\n":                    "CONNECT",
		"GET http://b.com/ HTTP/1.1\r\nHost: a.com\r\n\r\n":                    "several hosts",
		"GET http://b.com@a.com/ HTTP/1.1\r\nHost: a.com\r\n\r\n":              "several hosts",
		"GET / HTTP/1.1\r\nHost: a.com:80@b.com\r\n\r\n":                       "malformed Host",
		start + "host: b.com\r\n\r\n":                                          "several hosts",
		start + "Host : b.com\r\n\r\n":                                         "malformed header",
		start + " b.com\r\n\r\n":                                               "malformed header",
		start + "X: y\rHost: b.com\r\n\r\n":                                    "malformed header",
		start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n":      "no certain length",
		start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n":               "no certain length",
		start + "Content-Length: +1\r\n\r\n":                                   "no certain length",
		start + "Transfer-Encoding: chun\u212aed\r\n\r\n":                      "no certain length",
		start + "Transfer-Encoding: chunked\r\n\r\n0\r\nHost: b.com\r\n\r\n":   "malformed header",
		"POST / HTTP/1.0\r\nHost: a.com\r\nTransfer-Encoding: chunked\r\n\r\n": "no certain length",
	}
)

// forward returns what the origin would get of the first request.
func forward(input string) (host, sent string, err error) {
	r := bufio.NewReader(strings.NewReader(input))
	request, err := sniff.ReadRequest(r)
	if err != nil {
		return "", "", err
	}
	out := bytes.NewBuffer(request.Head)
	err = request.CopyBody(out, r)
	return request.Host, out.String(), err
}

func TestARequestIsSentOnOnlyIfItHasOneReading(t *testing.T) {
	for input, want := range accepted {
		if host, sent, err := forward(input + "GET /next"); host != "a.com" || sent != want || err != nil {
			t.Errorf("%q: got %q, %q, %v", input, host, sent, err)
		}
	}
	for input, want := range refused {
		if _, _, err := forward(input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v; want %q", input, err, want)
		}
	}
	if _, _, err := forward(start + strings.Repeat("X: y\r\n", 20000)); err == nil || !strings.Contains(err.Error(), "64 KiB") {
		t.Errorf("an endless head: %v", err)
	}
}

func FuzzAnOriginReadsTheOneRequestThatWasJudged(f *testing.F) {
	for _, cases := range []map[string]string{accepted, refused} {
		for input := range cases {
			f.Add(input)
		}
	}
	f.Fuzz(func(t *testing.T, input string) {
		host, sent, err := forward(input)
		if err != nil {
			return
		}
		origin := bufio.NewReader(strings.NewReader(sent))
		request, err := http.ReadRequest(origin)
		if err != nil {
			return
		}
		_, err = io.Copy(io.Discard, request.Body)
		rest, _ := io.ReadAll(origin)
		if name, _, _ := strings.Cut(request.Host, ":"); !strings.EqualFold(name, host) || err == nil && len(rest) > 0 {
			t.Fatalf("we judged %q; the origin read %q from %q, and left %q", host, request.Host, sent, rest)
		}
	})
}
