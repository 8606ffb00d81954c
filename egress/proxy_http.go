package egress

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/sniff"
)

// maxResponseHead bounds what is kept of a response in order to find its end.
const maxResponseHead = 256 << 10

// proxyHTTP judges the Host of every request. It takes a request only when the
// one before has been answered, so each goes to its own host's address, and a
// switch of protocols counts only once the origin has agreed to it.
func (f *flow) proxyHTTP(conn *nic.Conn) {
	guest := side{watched{conn, f}}
	requests := bufio.NewReader(watched{conn, f})
	var current atomic.Pointer[httpOrigin]
	f.own(func() {
		if o := current.Load(); o != nil {
			reset(o.conn)
		}
	})
	_ = conn.SetReadDeadline(time.Now().Add(f.owner.d.Limits.NameTime))
	for o := (*httpOrigin)(nil); ; {
		request, err := sniff.ReadRequest(requests)
		if errors.Is(err, io.EOF) && o != nil {
			o.finish()
			return
		}
		if err != nil {
			f.nameless(err)
			return
		}
		_ = conn.SetReadDeadline(time.Time{})
		if host := loggable(request.Host); o == nil || o.host != host {
			if o != nil {
				o.abandon()
			}
			origin := f.dialName(request.Host)
			if origin == nil {
				f.close()
				return
			}
			o = &httpOrigin{flow: f, host: host, conn: origin, guest: guest, sent: make(chan *sniff.Request, 1), answered: make(chan bool, 1)}
			if current.Store(o); f.ctx.Err() != nil {
				reset(origin)
				return
			}
			go o.passResponses()
		}
		if !o.exchange(request, requests) {
			return
		}
	}
}

// httpOrigin is the connection that a flow has to one host.
type httpOrigin struct {
	flow  *flow
	host  string
	conn  *net.TCPConn
	guest side
	// sent has the request that awaits its response.
	sent chan *sniff.Request
	// answered tells whether that response switched protocols. It is closed after the last.
	answered  chan bool
	abandoned atomic.Bool
	// budget is how many more bytes may be read before a response's head must have ended.
	budget int64
}

// exchange reports whether the connection can take another request.
func (o *httpOrigin) exchange(request *sniff.Request, requests *bufio.Reader) bool {
	o.sent <- request
	origin := watched{o.conn, o.flow}
	_, err := origin.Write(request.Head)
	if err == nil {
		err = request.CopyBody(origin, requests)
	}
	if err != nil {
		// An origin may answer and close before it has read the body, and that answer is owed.
		o.finish()
		o.flow.close()
		return false
	}
	// The origin must learn at once of a guest that stops waiting for its answer.
	if _, err := requests.Peek(1); err != nil {
		if !errors.Is(err, io.EOF) {
			o.flow.close()
		}
		o.finish()
		return false
	}
	switched, open := <-o.answered
	switch {
	case open && !switched:
		return true
	case switched:
		if _, err := o.flow.pump(origin, requests); err != nil {
			o.flow.close()
		}
	default:
		// The guest closes when it has the origin's close. What it sends until then has nowhere to go.
		o.conn.Close()
		_, _ = o.flow.pump(io.Discard, requests)
	}
	o.finish()
	return false
}

// finish passes on the guest's close, and waits for the origin's.
func (o *httpOrigin) finish() {
	_ = o.conn.CloseWrite()
	o.wait()
	o.conn.Close()
}

func (o *httpOrigin) abandon() {
	o.abandoned.Store(true)
	o.conn.Close()
	o.wait()
}

func (o *httpOrigin) wait() {
	for open := true; open; {
		_, open = <-o.answered
	}
}

// Read gives the guest each byte as it is. The parser reads them only to find the responses' ends.
func (o *httpOrigin) Read(p []byte) (int, error) {
	n, err := o.conn.Read(p)
	if o.budget -= int64(n); o.budget < 0 {
		return 0, errors.New("the response's head is too long")
	}
	if n > 0 {
		return o.guest.Write(p[:n])
	}
	return n, err
}

func (o *httpOrigin) passResponses() {
	defer close(o.answered)
	responses := bufio.NewReaderSize(o, 16<<10)
	var err error
	for err == nil {
		err = o.passResponse(responses)
	}
	switch {
	case o.abandoned.Load():
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		_ = o.guest.CloseWrite()
	default:
		o.flow.fail(errors.New("the origin's response broke off, or is not HTTP/1"))
		o.flow.close()
	}
}

// passResponse returns io.EOF when the origin has no more to say.
func (o *httpOrigin) passResponse(responses *bufio.Reader) error {
	o.budget = maxResponseHead
	if _, err := responses.Peek(1); err != nil {
		return err
	}
	var request *sniff.Request
	select {
	case request = <-o.sent:
	default:
		// Nothing was asked, so it can only be a farewell such as 408.
		return o.passRest(responses)
	}
	for {
		response, err := http.ReadResponse(responses, &http.Request{Method: request.Method}) //nolint:bodyclose // The body is read to its end, or the connection is closed.
		switch {
		case err != nil:
			return err
		case response.StatusCode == http.StatusSwitchingProtocols:
			if !request.Upgrades {
				return errors.New("a switch of protocols that was not offered")
			}
			o.answered <- true
			return o.passRest(responses)
		case response.StatusCode >= http.StatusOK:
			o.budget = math.MaxInt64
			if _, err := o.flow.pump(io.Discard, response.Body); err != nil {
				return err
			}
			o.answered <- false
			return nil
		}
	}
}

func (o *httpOrigin) passRest(responses *bufio.Reader) error {
	o.budget = math.MaxInt64
	if _, err := o.flow.pump(io.Discard, responses); err != nil {
		return err
	}
	return io.EOF
}
