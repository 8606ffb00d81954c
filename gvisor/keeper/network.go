package keeper

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

const (
	mtu = 65520
	// linkBuffer is how much the sentry can send before it drops packets.
	linkBuffer = 4 << 20
	fifoQueue  = 1
)

// gateway is in the default route only because gVisor wants one there.
var gateway = netip.AddrFrom4([4]byte{169, 254, 0, 1})

// network, link, address and route are the parts that we use of what `runsc start` tells a sentry.
type network struct {
	LoopbackLinks, FDBasedLinks []link
	Defaultv4Gateway            struct {
		Route route
		Name  string
	}
	IsRestore bool
}

type link struct {
	Name      string
	Addresses []address
	Routes    []route

	MTU, NumChannels, QDisc               int
	IsProxy, RXChecksumOffload, Multicast bool
}

type address struct {
	Address   netip.Addr
	PrefixLen int
}

type route struct {
	Destination net.IPNet
	Gateway     netip.Addr `json:",omitzero"`
}

func routeTo(prefix netip.Prefix) route {
	return route{Destination: net.IPNet{IP: prefix.Masked().Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}}
}

// connect gives the keeper its end of the NIC, if the guest has one.
func (k *keeper) connect() error {
	if !k.NIC {
		return nil
	}
	peers, err := k.listen(NICSocket)
	if err != nil {
		return err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	// Only root may go past the host's limit.
	for _, option := range []int{unix.SO_SNDBUF, unix.SO_SNDBUFFORCE} {
		_ = unix.SetsockoptInt(int(theirs.Fd()), unix.SOL_SOCKET, option, linkBuffer)
	}
	k.nic, k.link = newNIC(peers, ours), theirs
	return nil
}

// describeNetwork tells the sentry its interfaces. Without a NIC, loopback has the address.
func (k *keeper) describeNetwork(restore bool) error {
	prefixes := []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128")}
	n := network{IsRestore: restore}
	var files []*os.File
	if k.NIC {
		defer k.link.Close()
		files = append(files, k.link)
		// The link behind it damages nothing, so what comes in is not checked.
		n.FDBasedLinks = []link{{
			Name: "eth0", Addresses: []address{{k.Address, 32}},
			MTU: mtu, NumChannels: 1, QDisc: fifoQueue, IsProxy: true, RXChecksumOffload: true, Multicast: true,
		}}
		n.Defaultv4Gateway.Name, n.Defaultv4Gateway.Route = "eth0", routeTo(netip.PrefixFrom(netip.IPv4Unspecified(), 0))
		n.Defaultv4Gateway.Route.Gateway = gateway
	} else {
		prefixes = append(prefixes, netip.PrefixFrom(k.Address, 32))
	}
	loopback := link{Name: "lo"}
	for _, prefix := range prefixes {
		loopback.Addresses, loopback.Routes = append(loopback.Addresses, address{prefix.Addr(), prefix.Bits()}), append(loopback.Routes, routeTo(prefix))
	}
	n.LoopbackLinks = []link{loopback}
	if err := call(k.sentry, "SetNetworkArgs", n, files...); err != nil {
		return fmt.Errorf("make the guest's interfaces: %w", err)
	}
	return nil
}
