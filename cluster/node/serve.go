package node

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ingress"
)

// Probes end the connections of a router that is lost, so that they keep no sandbox awake.
var Probes = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}

// Doors are the handlers that a roused on its own would serve.
type Doors struct {
	Ports, API http.Handler
	// Serves reports, from memory, whether a host name leads to a port.
	Serves func(host string) bool
}

// Handler serves the other members, and must be reached only through mutual TLS.
func (n *Node) Handler(doors Doors) http.Handler {
	if n.config.Owner {
		doors.API = n.spreading(doors.API)
	}
	own := n.ownRequests(doors.Serves)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		door, handle, checked := strings.Cut(r.Header.Get(ingress.RelayHeader), " ")
		caller, _ := netip.ParseAddr(r.Header.Get("X-Forwarded-For"))
		switch {
		case checked && n.control.Holds(controller.Handle(handle)) != controller.Held, door == cluster.DoorOwner && !n.state.Load().Owner:
			ingress.Misdirected(w)
		case door == cluster.DoorPorts:
			doors.Ports.ServeHTTP(w, ingress.AsCalled(r, caller))
		case door == cluster.DoorAPI, door == cluster.DoorOwner:
			doors.API.ServeHTTP(w, ingress.AsCalled(r, caller))
		default:
			own.ServeHTTP(w, r)
		}
	})
}

func (n *Node) ownRequests(serves func(host string) bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+cluster.PathWatch, n.serveWatch)
	mux.HandleFunc("GET "+cluster.PathWorkspace, n.serveWorkspace)
	mux.HandleFunc("POST "+cluster.PathWorkspace, n.serveSync)
	mux.HandleFunc("GET "+cluster.PathImage, n.serveImage)
	mux.HandleFunc("GET "+cluster.PathHolds, func(w http.ResponseWriter, r *http.Request) {
		cluster.WriteJSON(w, n.Holds(controller.Handle(r.FormValue("handle"))))
	})
	mux.HandleFunc("GET "+cluster.PathServes, func(w http.ResponseWriter, r *http.Request) {
		cluster.WriteJSON(w, serves(r.FormValue("host")))
	})
	mux.HandleFunc("GET "+cluster.PathSecret, func(w http.ResponseWriter, r *http.Request) {
		cluster.WriteJSON(w, n.control.SecretUsers(r.FormValue("name")))
	})
	mux.HandleFunc("POST "+cluster.PathSecret, func(w http.ResponseWriter, r *http.Request) {
		change, err := n.control.FollowSecret(r.Context(), r.FormValue("name"), r.FormValue("redeliver") == "true")
		answer(w, change, err)
	})
	return mux
}

func answer[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	cluster.WriteJSON(w, value)
}

func (n *Node) serveWatch(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(n.life, cancel)()
	tick := func() {
		_, _ = w.Write([]byte{'\n'})
		_ = http.NewResponseController(w).Flush()
	}
	// The member sends no request until the first tick.
	if r.FormValue("back") == "true" {
		n.catchUp()
	}
	tick()
	cluster.Every(ctx, cluster.Beat, tick)
}
