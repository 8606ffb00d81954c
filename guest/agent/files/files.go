// Package files answers the host's calls about the sandbox's files.
package files

import "github.com/rouse-vm/rouse/guest/protocol"

// Register adds the calls about files to server. owner gives the sandbox's
// user, to whom new files belong.
func Register(server *protocol.Server, owner func() (uid, gid int)) {}
