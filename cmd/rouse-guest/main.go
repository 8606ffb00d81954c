// Command rouse-guest is PID 1 in every sandbox. Being small and static, it is
// also what roused runs on the host to confine a VMM or keep a gVisor sandbox, a
// sandbox's SFTP server, and the app of a spare VM's rehearsal.
package main

import (
	"fmt"
	"os"

	"github.com/rouse-vm/rouse/guest/agent"
	"github.com/rouse-vm/rouse/guest/agent/process"
	"github.com/rouse-vm/rouse/guest/standin"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/ignite/jail"
	"github.com/rouse-vm/rouse/internal/version"
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println("rouse-guest version", version.String())
		return
	}
	run := agent.Main
	switch os.Args[0] {
	case jail.Launcher:
		run = jail.Enter
	case keeper.Name:
		run = keeper.Main
	case standin.Program:
		run = standin.Main
	case process.SFTPServer:
		run = process.ServeSFTP
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "rouse-guest:", err)
		os.Exit(1)
	}
}
