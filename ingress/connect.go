package ingress

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
)

// Connect holds its caller until a sandbox runs and a port on its loopback listens,
// and connects to that. The caller ends the stream and releases the lease. Errors
// are as for a request.
func Connect(ctx context.Context, backend Backend, id string, port uint16, wake bool, portWait time.Duration) (*guest.Stream, Lease, error) {
	for admissions := 1; ; admissions++ {
		lease, err := backend.Admit(ctx, id, wake)
		if err != nil {
			return nil, nil, err
		}
		dialling, cancel := context.WithTimeoutCause(ctx, portWait+agentGrace, errPortWait)
		conn, err := lease.Guest().Dial(dialling, port, portWait)
		cancel()
		if err == nil {
			return conn.(*guest.Stream), lease, nil
		}
		lease.Release()
		if err = (&dialError{err}); !stoppedBeforeDelivery(err) || admissions == maxAdmissions {
			return nil, nil, explain(err, port)
		}
	}
}

// ConnectAhead is Connect with a wake that does not wait for the port. The dial leaves with
// the stream's first Write or its Flush, and await must succeed before the stream is read.
// The caller is not held again after a park, since the app may have its bytes.
func ConnectAhead(ctx context.Context, backend Backend, id string, port uint16, portWait time.Duration) (_ *guest.Stream, _ Lease, await func() error, _ error) {
	lease, err := backend.Admit(ctx, id, true)
	if err != nil {
		return nil, nil, nil, err
	}
	stream, err := lease.Guest().BeginDial(port, portWait)
	if err != nil {
		lease.Release()
		return nil, nil, nil, explain(&dialError{err}, port)
	}
	return stream, lease, func() error {
		dialling, cancel := context.WithTimeoutCause(ctx, portWait+agentGrace, errPortWait)
		defer cancel()
		if err := stream.AwaitDial(dialling); err != nil {
			return explain(&dialError{err}, port)
		}
		return nil
	}, nil
}

// ReportWake tells, in a response's header, of the wake that a lease waited for.
func ReportWake(header http.Header, lease Lease) {
	if depth, took := lease.Woke(); depth != "" {
		header.Set(WakeHeader, string(depth))
		header.Add("Server-Timing", fmt.Sprintf("wake;dur=%.1f", took.Seconds()*1000))
	}
}

// Tunnels serves the paths that carry TCP connections.
type Tunnels interface {
	Claims(r *http.Request) bool
	// Serve has written nothing if it returns an error.
	Serve(w http.ResponseWriter, r *http.Request) error
}

// WithTunnels returns the router with tunnels on every host that names no port, such
// as an IP address. So they need no DNS, and take no path away from an app.
func (h *Handler) WithTunnels(tunnels Tunnels) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/v1/") || !tunnels.Claims(r) || h.namesPort(r.Host) {
			h.ServeHTTP(w, r)
		} else if err := tunnels.Serve(w, r); err != nil {
			h.conclude(w, r, err)
		}
	})
}

func (h *Handler) namesPort(host string) bool {
	if _, _, ok := h.domain.split(host); ok {
		return true
	}
	_, err := h.backend.RouteDomain(hostName(host))
	return api.CodeOf(err) != api.CodeNotFound
}
