package front

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/ingress/tunnel"
)

// Ports serves sandboxes' ports, and the tunnels on every other host name.
func (f *Front) Ports() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.conclude(w, r, f.servePort(w, r)) })
}

func (f *Front) servePort(w http.ResponseWriter, r *http.Request) error {
	handle := f.handleOfHost(r.Host)
	if kind, _ := handle.Split(); kind != controller.HandleSandbox {
		if ref := tunnel.SandboxIn(r.URL.Path); ref != "" && !f.isInUse(r.Context(), handle) {
			handle = sandboxHandle(cmp.Or(limitOf(r), ref))
		}
	}
	switch local := f.config.Local; {
	case handle == "":
		return f.toAny(w, r, cluster.DoorPorts)
	case local != nil && local.Holds(handle) == controller.Held:
		local.Ports.ServeHTTP(w, r)
		return nil
	default:
		return f.toHolder(w, r, cluster.DoorPorts, handle)
	}
}

// handleOfHost is empty for a host name that no sandbox can have.
func (f *Front) handleOfHost(host string) controller.Handle {
	ref, custom := f.config.Domain.Lead(host)
	if ref != "" {
		return sandboxHandle(ref)
	}
	if name, ok := api.ParseDNSName(custom); ok {
		return controller.HandleDomain.Of(name)
	}
	return ""
}

// sandboxHandle is empty for what is neither an ID nor a name.
func sandboxHandle(ref string) controller.Handle {
	if spec.CheckName("name", ref) != nil {
		return ""
	}
	return controller.HandleSandbox.Of(ref)
}

// isInUse reports whether a host is a custom domain, whose paths are all the app's.
func (f *Front) isInUse(ctx context.Context, domain controller.Handle) bool {
	if domain == "" {
		return false
	}
	peer, _ := f.holder(ctx, domain)
	return peer != nil
}

// holder is the node that has or last had a handle, for a caller that sends it nothing to check.
func (f *Front) holder(ctx context.Context, handle controller.Handle) (*cluster.Peer, error) {
	if peer := f.places.known(handle); peer != nil {
		if holding, _ := peer.Holds(ctx, handle); holding == controller.Held {
			return peer, nil
		}
		f.places.forget(handle)
	}
	return f.places.find(ctx, handle)
}

// Serves reports whether a certificate may be got for a host name. It wakes nothing.
func (f *Front) Serves(host string) bool {
	handle := f.handleOfHost(host)
	if handle == "" {
		return false
	}
	ctx := context.Background()
	peer, _ := f.holder(ctx, handle)
	if peer == nil {
		return false
	}
	serves, _ := cluster.Ask[bool](ctx, peer, cluster.AskLimit, http.MethodGet, cluster.PathServes, url.Values{"host": {host}})
	return serves
}
