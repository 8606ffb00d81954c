package netns

import (
	"fmt"
	"net/netip"
	"os"
)

// Path names the host's namespace to another program, which is to take over its link.
func (h *Host) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.namespace.Fd()) }

// LinkAddress is the address of the host's end of its link.
func (h *Host) LinkAddress() netip.Addr { return h.gateway }
