// Package unixsock uses unix sockets at paths of any length. A socket address
// holds only 108 bytes, so the folder is named through an open descriptor.
package unixsock

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (*net.UnixConn, error) {
	return at(path, func(short string) (*net.UnixConn, error) {
		var dialer net.Dialer
		return dialer.DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: short, Net: "unix"})
	})
}

// Listen makes a socket at path. Closing the listener leaves the file.
func Listen(path string) (*net.UnixListener, error) {
	return at(path, func(short string) (*net.UnixListener, error) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
		if err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return listener, err
	})
}

func at[T any](path string, use func(short string) (*T, error)) (*T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	socket, err := use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return socket, nil
}
