package ttl

import (
	"context"
	"log/slog"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/supervise"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

const socketName = "redis.sock"

// Private is a redis-server of our own. It stores nothing, listens only on a unix
// socket, is started again when it dies, and dies with this process.
type Private struct{ *supervise.Child }

// StartPrivate starts a server in dir, and waits until it listens.
func StartPrivate(ctx context.Context, dir string, log *slog.Logger) (*Private, error) {
	path, err := assets.Program(assets.Redis)
	if err != nil {
		return nil, err
	}
	child, err := supervise.Start(ctx, supervise.Program{Path: path, Dir: dir, Socket: socketName, Args: []string{
		"--port", "0", "--unixsocket", socketName, "--unixsocketperm", "600",
		"--save", "", "--appendonly", "no", "--loglevel", "warning",
	}}, log)
	if err != nil {
		return nil, err
	}
	return &Private{child}, nil
}

// Connect returns a client of the server.
func (p *Private) Connect() *redis.Client {
	return newClient(&redis.Options{Network: "unix", Addr: socketName, Dialer: p.dial})
}

func (p *Private) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := unixsock.Dial(ctx, p.Socket())
	if err != nil {
		return nil, err
	}
	return conn, nil
}
