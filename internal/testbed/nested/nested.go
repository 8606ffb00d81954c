// Package nested runs roused on a host that has KVM, whether or not this machine has.
// The host is emulated, with AMD's virtualisation, and is made like a sandbox.
package nested

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/splice"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
	"github.com/rouse-vm/rouse/internal/testbed/plainvm"
)

// withKVM gives /dev/kvm a group, as udev would.
const withKVM = `set -e
for module in irqbypass kvm kvm-amd; do insmod /opt/$module.ko; done
chown 0:36 /dev/kvm
chmod 660 /dev/kvm`

// Host is the emulated machine. Its Server has a Client, HTTP and URL, and no process.
type Host struct {
	*testbed.T
	guest *guest.Client
	tb    testing.TB
}

// Start boots a host that ends with the test, and waits until its roused is healthy.
func Start(tb testing.TB, flags ...string) *Host {
	tb.Helper()
	const serve = withKVM + "\nexec " + binDir + `/roused --data /data "$@" 2>>/roused.log`
	return start(tb, "/data", append([]string{serve, "sh"}, flags...), func(*tree) {})
}

// start runs a script, with its arguments, that starts a roused on a data folder. more adds to the host's files.
func start(tb testing.TB, data string, script []string, more func(*tree)) *Host {
	tb.Helper()
	needs.Setup(tb)
	ctx := tb.Context()
	g, err := boot(tb, more)
	if err != nil {
		tb.Fatal(err)
	}
	server := &testbed.Server{Root: tb.TempDir()}
	server.Bin, _ = testbed.Bin()
	h := &Host{T: server.For(tb), guest: g, tb: tb}
	// The first answer waits for the kernel's boot, which would make the time in a Resume stale.
	h.Check(g.Sync(ctx))
	_, err = g.Resume(ctx, protocol.Identity{Hostname: "host", Address: netip.MustParseAddr("10.0.0.2")})
	h.Check(errors.Join(err, g.Boot(ctx), g.Start(ctx, protocol.Command{
		Args: append([]string{cacheDir + "/busybox", "sh", "-c"}, script...),
		Env:  []string{"PATH=/usr/bin", "HOME=/root", "ROUSE_CACHE=" + cacheDir},
	})))
	tb.Cleanup(func() {
		if _, log, _ := g.Run(context.Background(), []string{cacheDir + "/busybox", "cat", "/roused.log"}, testbed.Limit); tb.Failed() {
			tb.Logf("the log of roused on the emulated host:\n%s", log)
		}
	})

	h.Listen, h.API = h.forward(8080), "http://"+h.forward(7070)
	h.HTTP = &http.Client{Timeout: testbed.Limit, Transport: &http.Transport{DialContext: h.DialRouter}}
	health, err := (&http.Client{Timeout: testbed.Limit}).Get(h.API + "/healthz")
	h.Check(err)
	h.Check(health.Body.Close())
	h.Token = h.Shell("cat " + data + "/admin.token")
	h.Client, err = api.NewClient(h.API, h.Token)
	h.Check(err)
	return h
}

// Shell runs a script on the host, and returns its output, trimmed.
func (h *Host) Shell(script string) string {
	h.tb.Helper()
	code, output, err := h.guest.Run(h.tb.Context(), []string{cacheDir + "/busybox", "sh", "-c", script}, testbed.Limit)
	if err != nil || code != 0 {
		h.tb.Fatalf("%s: exit %d, %v: %s", script, code, err, output)
	}
	return strings.TrimSpace(output)
}

// forward returns an address here that leads to a port of the host.
func (h *Host) forward(port uint16) string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	h.Check(err)
	h.tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for near, err := listener.AcceptTCP(); err == nil; near, err = listener.AcceptTCP() {
			go func() {
				defer near.Close()
				if far, err := h.guest.Dial(h.tb.Context(), port, testbed.Limit); err == nil {
					_ = splice.Join(h.tb.Context(), near, far.(splice.Conn))
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func boot(tb testing.TB, more func(*tree)) (*guest.Client, error) {
	tb.Helper()
	ctx := tb.Context()
	bin, binErr := testbed.Bin()
	kit, err := plainvm.NewKit(ctx, tb.TempDir())
	if err := errors.Join(binErr, err); err != nil {
		return nil, err
	}
	content, archiveErr := archive(bin, kit.Kernel, more)
	imported, importErr := kit.Images.Import(ctx, bytes.NewReader(content))
	image, err := kit.Images.Path(imported.Digest)
	if err := cmp.Or(archiveErr, importErr, err); err != nil {
		return nil, fmt.Errorf("build the host's image: %w", err)
	}
	hardware := vmm.Hardware{Layout: vmm.Layout, CPUs: 1, Memory: 2 << 30}
	vm, err := plainvm.Start(context.WithoutCancel(ctx), hardware, vmm.Files{Image: image, Disk: kit.BlankDisk},
		append(kit.BootArgs(hardware), "-cpu", "EPYC,+svm,+npt"))
	if err != nil {
		return nil, err
	}
	tb.Cleanup(func() {
		_, _ = vm.Process.Process.Kill(), vm.Process.Wait()
		vm.Control.Close()
	})
	return guest.NewClient(channel.Connect(vm.Pipe, true)), nil
}
