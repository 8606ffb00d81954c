package agent

import (
	"os"
	"slices"
	"strings"
)

const (
	// hostsTag ends the lines of /etc/hosts that are the agent's to replace.
	hostsTag     = " # set by rouse"
	maxHostsFile = 1 << 20
	// nameserver names the sandboxes' gateway. Any other would be answered by it too.
	nameserver = "nameserver 10.88.0.1\n"
)

// writeHostFiles puts the host name in /etc. It ignores errors, because a
// sandbox whose disk is full must still wake.
func writeHostFiles(hostname string) {
	_ = os.Mkdir("/etc", 0o755)
	rewrite("/etc/hostname", func(string) string { return hostname + "\n" })
	rewrite("/etc/hosts", func(old string) string { return withHostname(old, hostname) })
}

// writeResolver replaces what an image took from the machine that built it. A file
// that has our line is the user's to add to.
func writeResolver() {
	rewrite("/etc/resolv.conf", func(old string) string {
		if strings.Contains(old, nameserver) {
			return old
		}
		return nameserver
	})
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
