package ingress

import (
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"
)

// halfOpenLimit is how long an upgraded connection lasts once one side has closed.
// Without it, an app that never closes would keep its sandbox awake for good.
const halfOpenLimit = 30 * time.Second

// switchProtocols passes on a 101, and then relays bytes until both sides have ended.
func switchProtocols(w http.ResponseWriter, r *request, response *http.Response, c *conn) error {
	chosen := response.Header.Get("Upgrade")
	if r.upgrade == "" || !httpguts.HeaderValuesContainsToken([]string{r.upgrade}, chosen) {
		return errors.New("it switched to a protocol that the client did not ask for")
	}
	copyHeader(w.Header(), response.Header)
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", chosen)
	w.WriteHeader(http.StatusSwitchingProtocols)
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return errCut
	}
	defer client.Close()

	ended := make(chan error, 2)
	go func() { ended <- relay(c.stream, buffered.Reader) }()
	go func() { ended <- relay(client, c.reader) }()
	limit := halfOpenLimit
	// A write to the app fails once it has closed, but its last words may be unread.
	if <-ended != nil {
		limit = uploadGrace
	}
	_ = client.SetDeadline(time.Now().Add(limit))
	_ = c.stream.SetDeadline(time.Now().Add(limit))
	<-ended //nolint:errcheck // However it ends, the app has answered.
	return nil
}

// relay copies one direction, and passes on its end.
func relay(to net.Conn, from io.Reader) error {
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	if half, ok := to.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return to.Close()
}
