// Command rouse-guest is PID 1 in every sandbox. Being small and static, it is
// also what roused runs on the host to confine a VMM.
package main

import (
	"fmt"
	"os"

	"github.com/rouse-vm/rouse/guest/agent"
	"github.com/rouse-vm/rouse/ignite/jail"
)

func main() {
	run := agent.Main
	if os.Args[0] == jail.Launcher {
		run = jail.Enter
	}
	fmt.Fprintln(os.Stderr, "rouse-guest:", run())
	os.Exit(1)
}
