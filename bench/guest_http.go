package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

const caddyToGuest = "Caddy's reverse_proxy, by hostfwd or a veth"

// front is a proxy in front of a guest's app.
type front struct {
	address, id, token string
	pid                int
}

// startFronts runs the small server behind the router, and in a plain guest behind Caddy.
func (r *rig) startFronts(ctx context.Context) (ours, theirs front, err error) {
	w, upstream := small, testbed.FreeAddress()
	if r.wanted == gvisor.Name {
		// The plain guest has no limit, and so may use every core.
		w.cpus = runtime.NumCPU()
		if w.veth, err = netns.NewHost(); err != nil {
			return ours, theirs, err
		}
		r.undo = append(r.undo, w.veth.Close)
		upstream = fmt.Sprint(w.veth.LinkAddress(), ":", w.port)
	} else {
		w.netdev = forwarding(upstream, w.port)
	}
	id, plain, err := r.startBoth(ctx, w)
	if err == nil {
		_, err = plain.useNetwork(ctx)
	}
	if err != nil {
		return ours, theirs, err
	}
	ours = front{r.Listen, id, r.Token, r.PID()}
	theirs = ours
	theirs.address = testbed.FreeAddress()
	proxy, err := startCaddy(ctx, theirs.address, upstream, "GOGC=400")
	if err == nil {
		theirs.pid, r.undo = proxy.PID(), append(r.undo, proxy.Close)
	}
	return ours, theirs, err
}

// forwarding is QEMU's user networking, with a host address that leads to a port of the guest.
func forwarding(address string, port uint16) string {
	return fmt.Sprintf("%s,restrict=on,hostfwd=tcp:%s-10.0.0.2:%d", userNetworking, address, port)
}

// get reads a path to its end.
func (f front) get(ctx context.Context, path string) (size int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, testbed.Limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+f.address+path, nil)
	if err != nil {
		return 0, err
	}
	request.Host, request.Close = "8080-"+f.id+".localhost", true
	request.Header.Set("Rouse-Token", f.token)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("status %s", response.Status)
	}
	// A small buffer would make this the slowest part.
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, make([]byte, 256<<10))
}

// primed fills the proxy's pool before a sample, one connection at a time. QEMU listens with
// a backlog of one, so a burst of new ones would leave the baseline waiting for seconds.
func (f front) primed(ctx context.Context, take sample) sample {
	return func() (time.Duration, error) {
		var slow errgroup.Group
		for range 64 {
			slow.Go(func() error { _, err := f.get(ctx, "/slow?for=400ms"); return err })
			time.Sleep(5 * time.Millisecond)
		}
		if err := slow.Wait(); err != nil {
			return 0, err
		}
		return take()
	}
}

// guestRequests is the router's row with a real guest as the origin.
func guestRequests(ctx context.Context, r *rig) (_, _ sample, err error) {
	ours, theirs, err := r.startFronts(ctx)
	if err != nil {
		return nil, nil, err
	}
	wrk, err := wrkArgs(r.lab.dir, ours.id, ours.token)
	a, b := &load{wrk: wrk, address: ours.address, pid: ours.pid}, &load{wrk: wrk, address: theirs.address, pid: theirs.pid}
	r.amend = inRequests(a, b)
	return ours.primed(ctx, a.sample(ctx)), theirs.primed(ctx, b.sample(ctx)), err
}

// guestBulk times one large response.
func guestBulk(size api.Size) setUp {
	return func(ctx context.Context, r *rig) (_, _ sample, err error) {
		ours, theirs, err := r.startFronts(ctx)
		download := func(f front) sample {
			return timing(func() error {
				n, err := f.get(ctx, fmt.Sprint("/bytes?n=", int64(size)))
				if err == nil && n != int64(size) {
					err = errors.New("the response was short")
				}
				return err
			})
		}
		return download(ours), download(theirs), err
	}
}
