// Package guesttest joins a guest client to a table of calls in one process, for unit tests.
package guesttest

import (
	"net"
	"testing"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// Connect returns a client of server that ends with the test.
func Connect(tb testing.TB, server *protocol.Server) *guest.Client {
	tb.Helper()
	client, end := Pipe(server)
	tb.Cleanup(end)
	return client
}

// Pipe returns a client of server, and a function that ends its channel.
func Pipe(server *protocol.Server) (*guest.Client, func()) {
	hostEnd, guestEnd := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(guestEnd)
	}()
	host := channel.Connect(hostEnd, true)
	return guest.NewClient(host), func() {
		_ = host.Close()
		<-served
	}
}
