package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/agent/process"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// kernel is all that differs between runtimes.
type kernel interface {
	// refresh leaves a guest that was copied or parked with the right time and randomness of its own.
	refresh(request *protocol.Resume) error
	// isConnected reports whether it has a NIC.
	isConnected() bool
	setAddress(address netip.Addr) error
	// resetConnections aborts the TCP connections that match.
	resetConnections(match func(local, remote netip.Addr) bool) error
	// mountDisk has the sandbox's disk at /disk, and returns the options for an overlay on it.
	mountDisk() (string, error)
	// closeDisk leaves it clean, before the guest is stopped.
	closeDisk(disk *os.File) error
}

// machine answers the calls that concern the whole guest.
type machine struct {
	kernel  kernel
	freezer *freezer

	mu       sync.Mutex
	identity protocol.Identity
	disk     *os.File // nil until Boot
}

func openMachine(kernel kernel, processes *process.Manager) (*machine, error) {
	freezer, err := openFreezer(processes)
	return &machine{kernel: kernel, freezer: freezer}, err
}

func (m *machine) register(server *protocol.Server) {
	// The host may send a request behind it, which must find the clock and the identity set.
	protocol.HandleAtOnce(server, protocol.CallResume, func(request protocol.Resume, stream *channel.Stream) error {
		reply, err := m.resume(request)
		if err != nil {
			return err
		}
		return errors.Join(protocol.Send(stream, reply), stream.Close())
	})
	protocol.HandleStream(server, protocol.CallChanges, m.exportChanges)
	for call, do := range map[protocol.Call]func(context.Context) error{
		protocol.CallBoot:    m.boot,
		protocol.CallFreeze:  m.freeze,
		protocol.CallSync:    m.sync,
		protocol.CallUnmount: m.unmount,
		protocol.CallHangUp:  m.hangUp,
	} {
		protocol.Handle(server, call, func(ctx context.Context, none protocol.None) (protocol.None, error) {
			return none, do(ctx)
		})
	}
}

func (m *machine) resume(request protocol.Resume) (protocol.Resumed, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	reply := protocol.Resumed{Version: protocol.Version, Booted: m.disk != nil}
	if err := m.kernel.refresh(&request); err != nil {
		return reply, err
	}
	if request.Identity != m.identity {
		if err := m.become(request.Identity); err != nil {
			return reply, err
		}
	}
	return reply, m.freezer.thaw()
}

// become makes a template or a copy into one sandbox.
func (m *machine) become(identity protocol.Identity) error {
	if err := unix.Sethostname([]byte(identity.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	// The new address comes first, so that no reset reaches the peers of the original.
	err := m.kernel.setAddress(identity.Address)
	if m.disk != nil {
		writeHostFiles(identity.Hostname)
		_ = m.kernel.resetConnections(func(local, _ netip.Addr) bool { return local == m.identity.Address })
	}
	if err == nil {
		m.identity = identity
	}
	return err
}

func (m *machine) hangUp(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kernel.resetConnections(func(local, remote netip.Addr) bool { return local == m.identity.Address && remote != local })
}

func (m *machine) boot(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.disk != nil {
		return nil
	}
	disk, err := mountRoot(m.kernel)
	if err != nil {
		return err
	}
	m.disk = disk
	writeHostFiles(m.identity.Hostname)
	if m.kernel.isConnected() {
		writeResolver()
	}
	return nil
}

func (m *machine) freeze(ctx context.Context) error {
	// A failed freeze still syncs: the host may stop the guest next.
	return errors.Join(m.freezer.freeze(ctx), m.sync(ctx))
}

func (m *machine) sync(context.Context) error {
	unix.Sync()
	return nil
}

func (m *machine) unmount(context.Context) error {
	m.mu.Lock()
	disk := m.disk
	m.mu.Unlock()
	if disk == nil {
		return nil
	}
	return m.kernel.closeDisk(disk)
}
