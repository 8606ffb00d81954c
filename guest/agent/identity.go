package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// hostsTag ends the lines of /etc/hosts that are the agent's to replace.
	hostsTag     = " # set by rouse"
	maxHostsFile = 1 << 20
)

func setIdentity(identity protocol.Identity) error {
	if err := unix.Sethostname([]byte(identity.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	return errors.Join(
		configure("lo:0", unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(identity.Address.AsSlice()) }),
		configure("lo:0", unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr([]byte{255, 255, 255, 255}) }),
	)
}

func raiseLoopback() error {
	return configure("lo", unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error {
		r.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
		return nil
	})
}

func configure(device string, request uint, fill func(*unix.Ifreq) error) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	ifreq, err := unix.NewIfreq(device)
	if err == nil {
		err = fill(ifreq)
	}
	if err == nil {
		err = unix.IoctlIfreq(socket, request, ifreq)
	}
	if err != nil {
		return fmt.Errorf("configure %s: %w", device, err)
	}
	return nil
}

// writeHostFiles puts the host name in /etc. It ignores errors, because a
// sandbox whose disk is full must still wake.
func writeHostFiles(hostname string) {
	_ = os.Mkdir("/etc", 0o755)
	rewrite("/etc/hostname", func(string) string { return hostname + "\n" })
	rewrite("/etc/hosts", func(old string) string { return withHostname(old, hostname) })
}

// withHostname keeps the user's lines of a hosts file and replaces ours. The
// name is on loopback so that an app which binds to it can be reached, also in
// a fork, whose address is another.
func withHostname(hosts, hostname string) string {
	theirs := slices.DeleteFunc(slices.Collect(strings.Lines(hosts)), func(line string) bool {
		return strings.HasSuffix(strings.TrimSpace(line), hostsTag)
	})
	return "127.0.0.1 localhost" + hostsTag + "\n" +
		"127.0.0.1 " + hostname + hostsTag + "\n" +
		"::1 localhost ip6-localhost ip6-loopback" + hostsTag + "\n" +
		strings.Join(theirs, "")
}

func rewrite(path string, change func(old string) string) {
	var old []byte
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() || info.Size() > maxHostsFile {
			return
		}
		if old, err = os.ReadFile(path); err != nil {
			return
		}
	}
	text := change(string(old))
	if text == string(old) {
		return
	}
	temp := path + ".rouse"
	if os.WriteFile(temp, []byte(text), 0o644) != nil || os.Rename(temp, path) != nil {
		_ = os.Remove(temp)
	}
}
