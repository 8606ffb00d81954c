package ingress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/rouse-vm/rouse/api"
)

// framingApp speaks bare HTTP/2. It does first to the first request, and gives
// later ones a 200. It counts the requests.
func framingApp(t *testing.T, first func(*http2.Framer, uint32) error) (*rig, *atomic.Int32) {
	t.Helper()
	var requests atomic.Int32
	return newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
		_, _ = reader.Discard(len(http2.ClientPreface))
		framer := http2.NewFramer(c, reader)
		for err := framer.WriteSettings(); err == nil; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			switch headers, ok := frame.(*http2.HeadersFrame); {
			case !ok:
			case requests.Add(1) == 1:
				err = first(framer, headers.StreamID)
			default:
				status200 := []byte{0x88}
				err = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: headers.StreamID, BlockFragment: status200, EndHeaders: true, EndStream: true})
			}
		}
	}), &requests
}

func TestARequestThatAnH2CAppDidNotTakeIsOfferedAgain(t *testing.T) {
	for name, refuse := range map[string]func(*http2.Framer, uint32) error{
		"refused":  func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) },
		"retiring": func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := framingApp(t, refuse)
			r.get(h2cHost, "/").want(200, "")
		})
	}
}

func TestARequestThatAnH2CAppMayHaveTakenIsNot(t *testing.T) {
	r, requests := framingApp(t, func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeProtocol) })
	r.get(h2cHost, "/").wantProblem(api.CodeGuestError, "port 82")
	if n := requests.Load(); n != 1 {
		t.Errorf("it was sent %d times", n)
	}
}

func TestAStatusSurvivesInTheTrailerOrInALoneHeader(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/lone" {
			w.Header().Set("Grpc-Status", "5")
			return
		}
		hello(w, r)
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "7")
	})
	for path, want := range map[string]string{"/lone": "5//", "/": "/hello/7"} {
		if got := r.overH2C(h2cHost, path, nil); got != want {
			t.Errorf("%s gave %q, want %q", path, got, want)
		}
	}
}

func TestAnAppCanEndATwoWayStreamThatTheClientHoldsOpen(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).EnableFullDuplex()
				hello(w, r)
			})
			body, held := io.Pipe()
			defer held.Close()
			if got := r.overH2C(host, "/", body); got != "/hello/" {
				t.Errorf("got %q", got)
			}
		})
	}
}

// overH2C makes a request as a gRPC client would. It returns the status in the
// header, the body, and the status in the trailer.
func (r *rig) overH2C(host, path string, body io.Reader) string {
	r.t.Helper()
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, r.front.URL+path, body)
	check(r.t, err)
	request.Host = host
	response, err := (&http.Client{Transport: transport, Timeout: long}).Do(request)
	check(r.t, err)
	defer response.Body.Close()
	text := reply{response, r.t}.text()
	return response.Header.Get("Grpc-Status") + "/" + text + "/" + response.Trailer.Get("Grpc-Status")
}
