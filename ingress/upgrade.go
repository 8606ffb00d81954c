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
	r.copyHeader(w.Header(), response.Header)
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
	// A tunnel that is relayed is not held to this: its half-close is a message.
	limit := halfOpenLimit
	if <-ended != nil {
		// A write to the app fails once it has closed, but its last words may be unread.
		limit = uploadGrace
	}
	deadline := time.Now().Add(limit)
	_ = client.SetDeadline(deadline)
	_ = c.stream.SetDeadline(deadline)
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
