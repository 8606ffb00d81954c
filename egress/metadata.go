package egress

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/sniff"
)

// identity is all that the metadata service tells.
type identity struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Address string `json:"address"`
}

// serveMetadata answers one request. It opens no socket, so a host's own
// metadata service, which has the same address, is out of any guest's reach.
func (f *flow) serveMetadata(conn *nic.Conn) {
	s := f.owner
	_ = conn.SetDeadline(time.Now().Add(s.d.Limits.NameTime))
	status, kind, body := http.StatusBadRequest, "text/plain", "not an HTTP request\n"
	request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, sniff.MaxHead)))
	if err == nil {
		status, kind, body = identity{s.id, s.peer().Name, s.address.String()}.answer(request)
	}
	response := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true, Request: request,
		Header: http.Header{"Content-Type": {kind}, "Allow": {"GET, HEAD"}, "Cache-Control": {"no-store"}},
		Body:   io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
	}
	var wire bytes.Buffer
	_ = response.Write(&wire)
	_, _ = conn.Write(wire.Bytes())
	_ = conn.CloseWrite()
	_, _ = f.pump(io.Discard, side{watched{conn, f}})
}

func (i identity) answer(request *http.Request) (status int, kind, body string) {
	const text = "text/plain"
	if request.Method != http.MethodGet && request.Method != http.MethodHead {
		return http.StatusMethodNotAllowed, text, "the metadata is read-only\n"
	}
	switch request.URL.Path {
	case "/":
		document, _ := json.Marshal(i)
		return http.StatusOK, "application/json", string(document) + "\n"
	case "/id":
		return http.StatusOK, text, i.ID + "\n"
	case "/name":
		return http.StatusOK, text, i.Name + "\n"
	case "/address":
		return http.StatusOK, text, i.Address + "\n"
	}
	return http.StatusNotFound, text, "the paths are /, /id, /name and /address\n"
}
