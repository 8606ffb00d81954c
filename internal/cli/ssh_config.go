package cli

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"

	"github.com/rouse-vm/rouse/api"
)

// sshSuffix sets sandboxes apart from a user's other hosts.
const sshSuffix = ".rouse"

// sshEntry trusts no key but the one that its command gives. The cipher is the one
// that the server has in hardware. With the blank line it can be appended to any file.
const sshEntry = `
Host %s
  User ` + api.SSHDefaultUser + `
  ProxyCommand %s ssh-proxy -- %s
  KnownHostsCommand %s ssh-host-key -- %s
  StrictHostKeyChecking yes
  UserKnownHostsFile /dev/null
  GlobalKnownHostsFile /dev/null
  HostKeyAlgorithms ssh-ed25519
  UpdateHostKeys no
  Ciphers ^aes128-gcm@openssh.com
`

// What a server says goes into a command line, so it must be plain whatever the server.
var (
	plainWord    = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)
	plainHostKey = regexp.MustCompile(`^ssh-ed25519 [A-Za-z0-9+/]+=*$`)
)

func sshHost(target api.TunnelTarget) string { return cmp.Or(target.Name, target.ID) + sshSuffix }

// sshConfigFor is pinned to one sandbox.
func sshConfigFor(target api.TunnelTarget) (string, error) {
	if !plainWord.MatchString(target.ID) || !plainWord.MatchString(cmp.Or(target.Name, target.ID)) || !plainHostKey.MatchString(target.SSHHostKey) {
		return "", fmt.Errorf("the server described the sandbox as %.300q, which no Rouse server would", target)
	}
	return sshConfig(sshHost(target), target.ID, target.ID+` "`+target.SSHHostKey+`"`)
}

// sshConfigForAll leaves out the host names that could end the quotes around %h,
// since older OpenSSH hands any name to the shell.
func sshConfigForAll() (string, error) {
	return sshConfig(`*`+sshSuffix+` "!*'*" "!*\\*"`, `'%h'`, `%h`)
}

func sshConfig(hosts, proxyArgs, keyArgs string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if strings.ContainsFunc(self, unicode.IsControl) {
		return "", fmt.Errorf("ssh_config cannot name the program %q: move it to a plainer path", self)
	}
	// A shell reads the first command, after ssh has replaced its % tokens. ssh
	// splits the second itself, and takes its first word as it is.
	forShell := `'` + strings.NewReplacer(`'`, `'\''`, `%`, `%%`).Replace(self) + `'`
	forSSH := `"` + strings.NewReplacer(`"`, `\"`, `\`, `\\`).Replace(self) + `"`
	return fmt.Sprintf(sshEntry, hosts, forShell, proxyArgs, forSSH, keyArgs), nil
}
