package agent

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/agent/process"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// machine answers the calls that concern the whole guest.
type machine struct {
	random  int // /dev/urandom
	freezer *freezer
	network *network

	mu       sync.Mutex
	identity protocol.Identity
	disk     *os.File // nil until Boot
}

func openMachine(processes *process.Manager) (*machine, error) {
	random, err := unix.Open("/dev/urandom", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/urandom: %w", err)
	}
	network, err := openNetwork()
	if err != nil {
		return nil, err
	}
	freezer, err := openFreezer(processes)
	return &machine{random: random, freezer: freezer, network: network}, err
}

func (m *machine) register(server *protocol.Server) {
	protocol.Handle(server, protocol.CallResume, m.resume)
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

func (m *machine) resume(_ context.Context, request protocol.Resume) (protocol.Resumed, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	reply := protocol.Resumed{Version: protocol.Version, Booted: m.disk != nil}
	now := unix.NsecToTimespec(request.Time.UnixNano())
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_SETTIME, unix.CLOCK_REALTIME, uintptr(unsafe.Pointer(&now)), 0); errno != 0 {
		return reply, fmt.Errorf("set the clock: %w", errno)
	}
	if err := m.reseed(request.Seed); err != nil {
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
	err := m.network.setAddress(identity.Address)
	if m.disk != nil {
		writeHostFiles(identity.Hostname)
		_ = resetConnections(func(local, _ netip.Addr) bool { return local == m.identity.Address })
	}
	if err == nil {
		m.identity = identity
	}
	return err
}

func (m *machine) hangUp(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return resetConnections(func(local, remote netip.Addr) bool { return local == m.identity.Address && remote != local })
}

// reseed mixes the seed into the kernel's pool and rekeys its generator at once.
func (m *machine) reseed(seed [32]byte) error {
	// struct rand_pool_info: bits of entropy, bytes of data, the data.
	var info [8 + len(seed)]byte
	binary.NativeEndian.PutUint32(info[0:], 8*uint32(len(seed)))
	binary.NativeEndian.PutUint32(info[4:], uint32(len(seed)))
	copy(info[8:], seed[:])
	for _, request := range []uintptr{unix.RNDADDENTROPY, unix.RNDRESEEDCRNG} {
		if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(m.random), request, uintptr(unsafe.Pointer(&info))); errno != 0 {
			return fmt.Errorf("reseed the kernel: %w", errno)
		}
	}
	return nil
}

func (m *machine) boot(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.disk != nil {
		return nil
	}
	disk, err := mountRoot()
	if err != nil {
		return err
	}
	m.disk = disk
	writeHostFiles(m.identity.Hostname)
	if m.network.hasNIC {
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

// unmount freezes the file system, which empties its journal. It cannot really
// be unmounted while it is the root.
func (m *machine) unmount(context.Context) error {
	const fifreeze = 0xc0045877
	m.mu.Lock()
	disk := m.disk
	m.mu.Unlock()
	if disk == nil {
		return nil
	}
	if err := unix.IoctlSetInt(int(disk.Fd()), fifreeze, 0); err != nil && !errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("freeze the disk: %w", err)
	}
	return nil
}
