package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed/probe"
)

// peerName returns a sandbox name that no other test has.
func (w *world) peerName(role string) string { return role + "-" + strings.TrimSuffix(w.zone, ".test") }

func allowIn(peer netGuest) api.NetworkPolicy { return api.NetworkPolicy{AllowIn: []string{peer.ip}} }

// askApp asks another sandbox's app for its name, on a connection that may be kept.
func askApp(keep, host string) probe.Request {
	request := probe.Request{Keep: keep, Send: []byte(getText("peer", "/")), Until: "\r\n\r\napp"}
	if host != "" {
		request.Address = host + ":8080"
	}
	return request
}

func TestNetworkBetweenSandboxesNeedsBothToAgree(t *testing.T) {
	w := sharedWorld(t)
	name := w.peerName("db")
	db := w.guest(api.NetworkPolicy{}, func(r *api.CreateRequest) { r.Name = name })
	app := w.guest(allowOut(db.ip))
	internal := name + ".internal"

	app.fails(dialRefused, askApp("", db.ip))
	app.resolves(internal, "")
	db.logsRefusal("peer_refuses", "")
	db.allow(allowIn(app))
	app.allow(allowOut("0.0.0.0/0"))
	app.fails(dialRefused, askApp("", db.ip))
	app.resolves(internal, "")

	app.allow(allowOut(db.ip))
	app.gets("200 OK", askApp("db", internal))
	db.fails(dialRefused, askApp("", app.ip))
	cliUser{w.T, t}.sees(`allow +tcp from `+app.ip+` to port 8080`, "network log", name)
	if n := w.timesAsked(internal); n > 0 {
		t.Errorf("the upstream had %d queries for %s", n, internal)
	}

	w.Run("rename", name, name+"-2")
	app.resolves(name+"-2.internal", db.ip)
	app.resolves(internal, "")

	// The receiver's write closes the connection too.
	app.gets("200 OK", askApp("db", ""))
	db.allow(api.NetworkPolicy{})
	app.fails("", askApp("db", ""))

	w.Done(w.Client.Remove(t.Context(), db.id, ""))
	if notices := w.Sandbox(app.id).NetworkNotices; len(notices) != 1 || notices[0] != "no sandbox has the address "+db.ip {
		t.Errorf("the notices are %q", notices)
	}
}

func TestNetworkConnectionWakesAPeerAndKeepsItAwake(t *testing.T) {
	w := sharedWorld(t)
	name := w.peerName("db")
	app := w.guest(allowOut("10.88.0.0/16"))
	stranger := w.guest(allowOut("10.88.0.0/16"))
	db := w.guest(allowIn(app), func(r *api.CreateRequest) {
		r.Name, r.Command = name, []string{"/bin/app", "-delay", "1s"}
		r.Hooks.BeforePark = &api.Hook{Command: []string{"sh", "-c", "[ ! -e /tmp/slow ] || { rm /tmp/slow; sleep 3; }"}}
	})
	w.Get(db.id, "/")

	w.Park(db.id)
	stranger.fails(dialRefused, askApp("", db.ip))
	app.resolves(name+".internal", db.ip)
	if status := w.Sandbox(db.id).Status; status != api.StatusParked {
		t.Fatalf("a refused connection and a lookup left it %s", status)
	}
	app.gets("200 OK", askApp("", name+".internal"))

	// After a cold boot its port is waited for.
	w.ParkCold(db.id)
	app.gets("200 OK", askApp("", db.ip))

	// One that comes during a park is held through it.
	runScript(w.T, db.id, "touch /tmp/slow")
	parking, err := w.Client.Park(t.Context(), db.id, api.ParkRequest{}, "")
	w.Check(err)
	app.gets("200 OK", askApp("db", db.ip))
	w.Done(parking, nil)

	w.Run("set", db.id, "--idle-ttl", "1s")
	time.Sleep(4 * time.Second)
	app.gets("200 OK", askApp("db", ""))
	// The sender's park ends the connection, and with it the work.
	w.Park(app.id)
	w.AwaitStatus(db.id, api.StatusParked)
}

func TestNetworkForksHaveTheirOwnAddressesAndAllReachAnOriginAtOnce(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	name, web := w.publish("www", address), w.serveWeb(address)
	parent := w.guest(allowNames(name))
	held := probe.Request{Keep: "web", Address: name + ":80", Send: []byte(getText(name, "/held")), Until: "/held\n"}
	parent.gets("served", held)
	held.Address = ""

	family := []netGuest{parent}
	for _, child := range w.Done(w.Client.Fork(t.Context(), parent.id, api.ForkRequest{Count: 2}, "")).Children {
		w.RemoveLater(child.SandboxID)
		family = append(family, w.guestOf(child.SandboxID))
		family[len(family)-1].fails("", held)
	}
	parent.gets("served", held)

	var group errgroup.Group
	for _, g := range family {
		wantText(t, runScript(w.T, g.id, "hostname; ip -o -4 address show eth0 | tr / ' ' | awk '{print $4}'; wget -qO- http://169.254.169.254/id"),
			g.id+"\n"+g.ip+"\n"+g.id+"\n")
	}
	for _, g := range family {
		group.Go(func() error {
			outcomes, err := g.outcomes(probe.Request{Address: name + ":80", Send: []byte(getText(name, "/"+g.id)), Until: g.id + "\n", Times: 20, AtOnce: 4})
			for _, o := range outcomes {
				if o.Error != "" {
					err = errors.Join(err, fmt.Errorf("%s got %s", g.id, describeOutcomes(o)))
				}
			}
			return err
		})
	}
	w.Check(group.Wait())
	for _, g := range family {
		if n := strings.Count(web.received(), "GET /"+g.id); n != 20 {
			t.Errorf("the origin had %d requests from %s", n, g.id)
		}
	}
}
