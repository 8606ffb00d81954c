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

// ListenFile replaces whatever is at path with a socket, for a child to inherit.
func ListenFile(path string) (*os.File, error) {
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	return at(path, func(short string) (*os.File, error) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
		if err != nil {
			return nil, err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		return listener.File()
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
