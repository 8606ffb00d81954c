package ingress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func countBody(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, strconv.FormatInt(n, 10))
}

func TestBodiesOfEverySizeArrive(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, countBody)
			for _, size := range []int{0, 1, maxSmallBody, maxSmallBody + 1, 5 << 20} {
				n := strconv.Itoa(size)
				r.send("PUT / HTTP/1.1\nHost: "+host+"\nContent-Length: "+n+"\n\n"+strings.Repeat("x", size)).head().want(200, n)
			}
		})
	}
}

func TestBodiesFlowBothWaysAtOnce(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).EnableFullDuplex()
				flush(w)
				for word := make([]byte, 4); ; flush(w) {
					if _, err := io.ReadFull(r.Body, word); err != nil {
						return
					}
					_, _ = w.Write(word)
				}
			})
			client := r.send("POST / HTTP/1.1\nHost: " + host + "\nTransfer-Encoding: chunked\n\n")
			got := client.head()
			for _, word := range []string{"ping", "pong"} {
				client.send("4\n" + word + "\n")
				expect(t, got.Body, word)
			}
			client.send("0\n\n")
			got.want(200, "")
		})
	}
}

const expecting = "\nExpect: 100-continue\nContent-Length: 3\n\n"

func TestTheAppDecidesWhetherABodyIsSent(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/refuse" {
					w.WriteHeader(http.StatusForbidden)
					return
				}
				countBody(w, r)
			})
			client := r.send("PUT / HTTP/1.1\nHost: " + host + expecting)
			client.head().want(100, "")
			client.send("abc")
			client.head().want(200, "3")

			client = r.send("PUT /refuse HTTP/1.1\nHost: " + host + expecting)
			got := client.head()
			if got.StatusCode == http.StatusContinue { // the app was slower than continueWait
				got = client.head()
			}
			got.want(403, "")
		})
	}
}

func TestAnAppThatIgnoresExpectStillGetsTheBody(t *testing.T) {
	r := newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
		if request, err := http.ReadRequest(reader); err == nil {
			body, _ := io.ReadAll(request.Body)
			_, _ = io.WriteString(c, "HTTP/1.0 200 OK\r\n\r\n"+string(body))
		}
	})
	client := r.send("PUT / HTTP/1.1\nHost: " + publicHost + expecting)
	client.head().want(100, "")
	client.send("abc")
	client.head().want(200, "abc")
}

func TestAnEarlyAnswerReachesAClientThatIsStillSending(t *testing.T) {
	r := newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
		if _, err := http.ReadRequest(reader); err == nil {
			_, _ = io.WriteString(c, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
			_, _ = io.Copy(io.Discard, reader)
		}
	})
	got := r.send("PUT / HTTP/1.1\nHost: " + publicHost + "\nContent-Length: 100000000\n\nabc").head()
	if got.want(413, "no"); !got.Close {
		t.Error("the rest of the body would be read as a request")
	}
	r.await("the stalled upload is given up", func() bool { return r.inFlight.Load() == 0 })
}

func TestABrokenBodyIsTheClientsFault(t *testing.T) {
	for name, host := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			newRig(t, countBody).send("PUT / HTTP/1.1\nHost: "+host+"\nTransfer-Encoding: chunked\n\n1\na\nzz\n").
				head().wantProblem(api.CodeInvalid, "body")
		})
	}
}
