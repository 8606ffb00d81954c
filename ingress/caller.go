package ingress

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Proxies are the addresses whose X-Forwarded-For and X-Forwarded-Proto are believed.
type Proxies []netip.Prefix

// ParseProxies reads addresses and CIDR blocks.
func ParseProxies(texts []string) (Proxies, error) {
	var proxies Proxies
	for _, text := range texts {
		text = strings.TrimSpace(text)
		block, err := netip.ParsePrefix(text)
		if address, bad := netip.ParseAddr(text); bad == nil {
			block, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		switch {
		case err != nil || block.Addr().Is4In6():
			return nil, fmt.Errorf("%.64q is not an address or a CIDR block, such as 127.0.0.1 or 10.0.0.0/8", text)
		case block != block.Masked():
			// Read as the block, it would trust far more than the one host that may be meant.
			return nil, fmt.Errorf("%s is neither one address nor a whole block: write %s or %s", block, block.Addr(), block.Masked())
		}
		proxies = append(proxies, block)
	}
	return proxies, nil
}

func (ps Proxies) contain(address netip.Addr) bool {
	return slices.ContainsFunc(ps, func(block netip.Prefix) bool { return block.Contains(address) })
}

// sent reports whether a request's connection is from one of them.
func (ps Proxies) sent(r *http.Request) bool {
	if len(ps) == 0 {
		return false
	}
	peer, ok := parseHop(r.RemoteAddr)
	return ok && ps.contain(peer)
}

// caller finds who made a request that a trusted peer sent. Each proxy adds its own
// peer to the end of the list, so all before the last stranger is that one's word.
func (ps Proxies) caller(r *http.Request) (caller netip.Addr) {
	hops := strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")
	for _, hop := range slices.Backward(hops) {
		address, ok := parseHop(hop)
		if !ok {
			break
		}
		if caller = address; !ps.contain(caller) {
			break
		}
	}
	return caller
}

// parseHop reads an address, with or without a port.
func parseHop(text string) (netip.Addr, bool) {
	text = strings.TrimSpace(text)
	withPort, err := netip.ParseAddrPort(text)
	address := withPort.Addr()
	if err != nil {
		address, err = netip.ParseAddr(text)
	}
	return address.WithZone("").Unmap(), err == nil
}

// AsCalled returns a request that a trusted peer sent, as its caller made it: from
// that address if it is valid, and with TLS set if the peer says that it used HTTPS.
func AsCalled(r *http.Request, caller netip.Addr) *http.Request {
	called := *r
	if caller.IsValid() {
		called.RemoteAddr = netip.AddrPortFrom(caller, 0).String()
	}
	// Of a list, the last is the peer's own word.
	schemes := strings.Join(r.Header["X-Forwarded-Proto"], ",")
	switch strings.ToLower(strings.TrimSpace(schemes[strings.LastIndexByte(schemes, ',')+1:])) {
	case "https", "wss":
		called.TLS = &tls.ConnectionState{HandshakeComplete: true}
	case "http", "ws":
		called.TLS = nil
	}
	return &called
}
