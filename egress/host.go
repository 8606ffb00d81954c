package egress

import (
	"errors"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const maxRemembered = 1 << 14

// hostAddresses tells the host's own addresses by its routing table, which also
// knows of whole blocks that are delivered locally. Answers are remembered until
// the kernel announces a change, and each use first looks for one, so none is stale.
type hostAddresses struct {
	mu      sync.Mutex
	changes int // a netlink socket, or -1 once closed
	known   map[netip.Addr]bool
}

func openHostAddresses() (*hostAddresses, error) {
	changes, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV4_RULE
	if err := unix.Bind(changes, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return nil, errors.Join(err, unix.Close(changes))
	}
	return &hostAddresses{changes: changes, known: map[netip.Addr]bool{}}, nil
}

// has is true when in doubt.
func (h *hostAddresses) has(address netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		var announcement [1]byte
		_, err := unix.Read(h.changes, announcement[:])
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if clear(h.known); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return true
		}
	}
	if own, ok := h.known[address]; ok {
		return own
	}
	routes, err := netlink.RouteGet(address.AsSlice())
	if len(routes) == 0 {
		return !errors.Is(err, unix.ENETUNREACH) && !errors.Is(err, unix.EHOSTUNREACH)
	}
	if len(h.known) == maxRemembered {
		clear(h.known)
	}
	h.known[address] = routes[0].Type != unix.RTN_UNICAST
	return h.known[address]
}

func (h *hostAddresses) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	unix.Close(h.changes)
	h.changes = -1
}
