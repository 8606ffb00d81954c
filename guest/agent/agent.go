// Package agent is PID 1 in a sandbox. It prepares the machine, and then answers
// the host's calls for as long as the sandbox lives.
//
// It comes up in two steps. Main does all that sandboxes of one image have in
// common, and the host keeps that guest as a template. The Boot call then mounts
// one sandbox's own disk.
package agent

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/rouse-vm/rouse/guest/agent/files"
	"github.com/rouse-vm/rouse/guest/agent/process"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// Main runs the agent. It returns only if the machine cannot be used.
func Main() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("this program is PID 1 of a sandbox, and roused starts it")
	}
	// Go's default for these is to exit, which would take the kernel down. They
	// are caught and not ignored, because children inherit what is ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT, syscall.SIGPIPE)

	open := openMicroVM
	if os.Args[0] == protocol.GVisorAgent {
		open = openSentry
	}
	kernel, port, err := open()
	if err != nil {
		return err
	}
	processes := process.New(process.Config{Cgroup: cgroupDir, SecretsDir: "/run/secrets"})
	m, err := openMachine(kernel, processes)
	if err != nil {
		return err
	}

	server := new(protocol.Server)
	m.register(server)
	processes.Register(server)
	files.Register(server, processes.DefaultOwner)
	return serve(server, port)
}
