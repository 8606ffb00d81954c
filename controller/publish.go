package controller

import (
	"crypto/ed25519"
	"net/netip"

	"github.com/rouse-vm/rouse/api"
)

// Publisher listens on the host for sandboxes' published ports. It is called under
// the controller's locks, and so must neither wait nor call back.
type Publisher interface {
	// Publish makes these the addresses of a sandbox, or fails and changes nothing.
	Publish(id string, addresses []netip.AddrPort) error
	// Resume takes up a stored address. After an error it goes on trying.
	Resume(id string, address netip.AddrPort) error
}

// PublishWith hands publisher the stored addresses, and from then on every change.
// Call it once, when the server has its own addresses.
func (c *Controller) PublishWith(publisher Publisher) {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.publisher.Store(&publisher)
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		if sb.rec.Status != terminated {
			for _, address := range publishedAddresses(sb.rec.Spec.Ports) {
				if err := publisher.Resume(sb.id, address); err != nil {
					c.log.Warn("a published port must wait for its address", "sandbox", sb.rec.ref(), "error", err)
					sb.tellLocked(api.Event{Kind: api.EventWarning, Message: "a published port must wait for its address: " + err.Error()})
				}
			}
		}
		sb.mu.Unlock()
	}
}

// publish moves a sandbox's listeners to where its ports say. It is the last step of
// a change that can fail, so that a refusal leaves nothing behind.
func (c *Controller) publish(id string, ports []api.Port) error {
	if publisher := c.publisher.Load(); publisher != nil {
		return (*publisher).Publish(id, publishedAddresses(ports))
	}
	return nil
}

func publishedAddresses(ports []api.Port) (addresses []netip.AddrPort) {
	for _, port := range ports {
		if address, err := netip.ParseAddrPort(port.Publish); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Identify describes a sandbox, and gives its private SSH host key. That key is for
// the node's own SSH server, and never for a caller or a guest.
func (c *Controller) Identify(id string) (api.TunnelTarget, ed25519.PrivateKey, error) {
	rec, err := c.sandboxes.liveRecord(id)
	if err != nil {
		return api.TunnelTarget{}, nil, err
	}
	return api.TunnelTarget{ID: rec.ID, Name: rec.Name, SSHHostKey: rec.HostKey.Public}, ed25519.NewKeyFromSeed(rec.HostKey.Seed), nil
}
