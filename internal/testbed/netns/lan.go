package netns

import (
	"errors"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// links is where the addresses of all hosts' links are.
var links = netip.MustParsePrefix("10.250.0.0/16")

// Address is that of the host's link.
func (h *Host) Address() netip.Addr { return h.gateway }

// JoinLAN lets the host reach the others that have joined, through our namespace.
func (h *Host) JoinLAN() error {
	return errors.Join(
		h.forward("1"),
		h.Do(func() error {
			return netlink.RouteAdd(&netlink.Route{Dst: block(links.Addr(), links.Bits()), Gw: h.gateway.Prev().AsSlice()})
		}))
}

// forward sets whether our namespace passes on what the host sends.
func (h *Host) forward(on string) error {
	return os.WriteFile("/proc/sys/net/ipv4/conf/"+h.link.Attrs().Name+"/forwarding", []byte(on), 0)
}

func (h *Host) blackHole() *netlink.Route {
	return &netlink.Route{Dst: block(h.gateway, 32), Type: unix.RTN_BLACKHOLE}
}

// Cut drops all that it and the other hosts send each other, with no reset or error to tell them.
func (h *Host) Cut() error { return errors.Join(h.forward("0"), netlink.RouteAdd(h.blackHole())) }

// Mend undoes Cut.
func (h *Host) Mend() error { return errors.Join(h.forward("1"), netlink.RouteDel(h.blackHole())) }
