package process

import (
	"cmp"
	"io"
	"os"
	"path"
	"strconv"

	"github.com/pkg/sftp"
)

// SFTPServer is the name under which the agent runs its own program to serve SFTP.
// As a process of its own, that has its user's rights and cannot harm PID 1.
const SFTPServer = "rouse-sftp"

// planLogin fills in a process that has a Login. The caller holds mu.
func (m *Manager) planLogin(p plan) (_ plan, err error) {
	shell, name := shellOf(p.user), cmp.Or(p.user.Name, strconv.Itoa(p.user.UID))
	if p.WorkDir = p.user.Home; !isFolder(p.WorkDir) {
		p.WorkDir = "/"
	}
	p.Env = append([]string{"USER=" + name, "LOGNAME=" + name, "SHELL=" + shell}, p.Env...)
	p.Env = m.environment(p)
	switch {
	case p.Login.SFTP:
		p.Args, p.program = []string{SFTPServer}, "/proc/self/exe"
		return p, nil
	case len(p.Login.Script) > 0:
		p.Args = []string{path.Base(shell), "-c", string(p.Login.Script)}
	default:
		p.Args = []string{"-" + path.Base(shell)}
	}
	p.program, err = findProgram(shell, "", p.WorkDir)
	return p, err
}

// ServeSFTP speaks SFTP on the standard input and output, until the input ends.
func ServeSFTP() error {
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout}, sftp.WithAllocator())
	if err != nil {
		return err
	}
	return server.Serve()
}
