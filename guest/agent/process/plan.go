package process

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/guest/agent/account"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxVariable is the longest NAME=VALUE that Linux passes to a program.
	maxVariable = 128<<10 - 1
)

// plan is a process with all that it left out filled in.
type plan struct {
	protocol.Process
	program string
	user    account.User
	// become is false only for the default user of a Manager that shares its machine.
	become bool
}

// cannotRun says that a program is missing or not executable.
type cannotRun struct {
	code   uint8
	reason *protocol.Error
}

func (e *cannotRun) Error() string { return e.reason.Message }
func (e *cannotRun) Unwrap() error { return e.reason }

// makePlan fills in a process from the sandbox's defaults. The caller holds mu.
func (m *Manager) makePlan(process protocol.Process) (p plan, err error) {
	p.Process = process
	p.User = cmp.Or(p.User, m.command.User)
	p.become = m.ownsMachine() || p.User != ""
	if p.user, err = account.Lookup("/", p.User); err != nil {
		return p, err
	}
	if p.Login != nil {
		return m.planLogin(p)
	}
	if !path.IsAbs(p.WorkDir) {
		p.WorkDir = path.Join("/", m.command.WorkDir, p.WorkDir)
	}
	if !isFolder(p.WorkDir) {
		return p, refuse(protocol.FaultInvalid, "there is no folder %q to work in", p.WorkDir)
	}
	p.Env = m.environment(p)
	if len(p.Args) == 0 {
		if p.Terminal == nil {
			return p, refuse(protocol.FaultInvalid, "there is no command to run")
		}
		p.Args = []string{shellOf(p.user)}
	}
	p.program, err = findProgram(p.Args[0], valueOf(p.Env, "PATH"), p.WorkDir)
	return p, err
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// environment lays, each over those before: a runtime's defaults, the sandbox's
// variables, its secrets, and the process's own.
func (m *Manager) environment(p plan) []string {
	hostname, _ := os.Hostname()
	all := []string{"PATH=" + defaultPath, "HOSTNAME=" + hostname, "HOME=" + p.user.Home}
	if p.Terminal != nil {
		all = append(all, "TERM=xterm")
	}
	all = append(all, m.command.Env...)
	for _, secret := range m.secrets {
		if variable := secret.Name + "=" + secret.Value; len(variable) <= maxVariable && !strings.Contains(variable, "\x00") {
			all = append(all, variable)
		}
	}
	var env []string
	places := map[string]int{}
	for _, variable := range append(all, p.Env...) {
		name, _, ok := strings.Cut(variable, "=")
		if at, seen := places[name]; ok && seen {
			env[at] = variable
		} else if ok && name != "" {
			places[name], env = len(env), append(env, variable)
		}
	}
	return env
}

func valueOf(env []string, name string) string {
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// shellOf prefers the user's own shell, unless that is one which refuses logins.
func shellOf(user account.User) string {
	for _, shell := range []string{user.Shell, "/bin/bash"} {
		if path.IsAbs(shell) && !slices.Contains([]string{"nologin", "false"}, path.Base(shell)) && checkProgram(shell) == nil {
			return shell
		}
	}
	return "/bin/sh"
}

// findProgram looks for a name as a shell in dir would.
func findProgram(name, searchPath, dir string) (string, error) {
	folders, where := strings.Split(searchPath, ":"), " in PATH ("+searchPath+")"
	if strings.Contains(name, "/") {
		folders, where = []string{"."}, ""
	}
	failure := &cannotRun{protocol.ExitNotFound, refuse(protocol.FaultInvalid, "cannot run %q: not found%s", name, where)}
	for _, folder := range folders {
		program := name
		if !path.IsAbs(program) {
			program = cmp.Or(folder, ".") + "/" + name
		}
		seen := program
		if !path.IsAbs(seen) {
			seen = dir + "/" + program
		}
		if err := checkProgram(seen); err == nil {
			return program, nil
		} else if errors.Is(err, fs.ErrPermission) && name != "" {
			failure = &cannotRun{protocol.ExitNotExecutable, refuse(protocol.FaultInvalid, "cannot run %q: it is not an executable file", program)}
		}
	}
	return "", failure
}

func checkProgram(name string) error {
	info, err := os.Stat(name)
	if err == nil && (!info.Mode().IsRegular() || info.Mode()&0o111 == 0) {
		return fs.ErrPermission
	}
	return err
}

// explain gives the cause of a failed exec of a program that was found.
func (p plan) explain(err error) error {
	code, cause := uint8(protocol.ExitNotExecutable), err.Error()
	switch {
	case errors.Is(err, syscall.ENOENT):
		code, cause = protocol.ExitNotFound, "the interpreter or dynamic loader that it names is missing (a script with CRLF line ends does this too)"
	case errors.Is(err, syscall.ENOEXEC):
		cause = "it is for another kind of machine, or a script without a #! line"
	case errors.Is(err, syscall.EACCES):
		cause = "its user may not execute it, or may not enter " + p.WorkDir
	}
	return &cannotRun{code, refuse(protocol.FaultInvalid, "cannot run %q: %s", p.program, cause)}
}
