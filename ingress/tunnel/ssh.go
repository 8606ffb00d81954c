package tunnel

import (
	"cmp"
	"context"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/ingress/sshd"
	"github.com/rouse-vm/rouse/internal/splice"
)

// checkSSH lets in a caller who could do anything over SSH. Each use is checked again.
func (c call) checkSSH() error {
	if !slices.ContainsFunc([]api.Capability{api.CapabilityExec, api.CapabilityFiles, api.CapabilityPorts}, c.caller.Has) {
		return api.Errorf(api.CodeForbidden, "this needs the exec, files or ports capability, which the token does not have")
	}
	return nil
}

func (c call) serveHostKey() error {
	if err := c.checkSSH(); err != nil {
		return err
	}
	return c.describe()
}

func (c call) serveSSH(ctx context.Context) error {
	_, hostKey, err := c.backend.Identify(c.id)
	if err := cmp.Or(c.checkSSH(), c.checkUpgrade(), err); err != nil {
		return err
	}
	release, err := c.reserve(c.id)
	if err != nil {
		c.count(kindSSH, err)
		return err
	}
	defer release()
	lease, err := c.backend.Admit(ctx, c.id, true)
	if c.count(kindSSH, err); err != nil {
		return err
	}
	defer lease.Release()
	outer := c.upgrade(lease)
	if outer == nil {
		return nil
	}
	go func() {
		select {
		case <-lease.Guest().Done():
			c.cut(errStopped)
		case <-ctx.Done():
		}
	}()
	if err := sshd.Serve(ctx, outer, hostKey, sshSandbox{c, lease.Guest()}); err != nil {
		c.log.Debug("an SSH handshake failed", "sandbox", c.id, "error", err)
	}
	return nil
}

// sshSandbox is what one SSH connection's token allows.
type sshSandbox struct {
	call
	guest *guest.Client
}

func (s sshSandbox) Exec(ctx context.Context, process protocol.Process) (*guest.Session, error) {
	needed := api.CapabilityExec
	// Whoever may run programs can read and write files with them.
	if process.Login.SFTP && !s.caller.Has(needed) {
		needed = api.CapabilityFiles
	}
	if err := s.caller.Check(needed, s.id, 0); err != nil {
		return nil, err
	}
	return s.guest.Exec(ctx, process)
}

func (s sshSandbox) Dial(ctx context.Context, port uint16) (splice.Conn, error) {
	if err := s.caller.Check(api.CapabilityPorts, s.id, port); err != nil {
		return nil, err
	}
	// A park ends the SSH connection, so a late forward on it must not undo that park.
	inner, err := s.connect(ctx, s.id, port, false)
	if err != nil {
		return nil, err
	}
	return inner, nil
}
