package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// hostOrigin is one HTTP server in this process, behind two unix sockets: one that
// takes connections, and one that carries them on a channel, as a guest's does.
type hostOrigin struct {
	plain, channel string
}

func (r *rig) startHostOrigin(dir string) (hostOrigin, error) {
	origin := hostOrigin{plain: filepath.Join(dir, "origin.sock"), channel: filepath.Join(dir, "channel.sock")}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "hello, world\n")
	})}
	r.undo = append(r.undo, server.Close)
	plain, err := net.Listen("unix", origin.plain)
	if err != nil {
		return origin, err
	}
	go server.Serve(plain) //nolint:errcheck // It ends with the rig.

	pipes, err := net.Listen("unix", origin.channel)
	if err != nil {
		return origin, err
	}
	r.undo = append(r.undo, pipes.Close)
	go func() {
		for pipe, err := pipes.Accept(); err == nil; pipe, err = pipes.Accept() {
			go func() {
				defer pipe.Close()
				_ = standInAgent(server).Serve(pipe)
			}()
		}
	}()
	return origin, nil
}

// standInAgent agrees to whatever a create and a park ask, and has server answer each dial.
func standInAgent(server *http.Server) *protocol.Server {
	agent := new(protocol.Server)
	protocol.Handle(agent, protocol.CallResume, func(context.Context, protocol.Resume) (protocol.Resumed, error) {
		return protocol.Resumed{Version: protocol.Version}, nil
	})
	agree[protocol.None](agent, protocol.CallBoot)
	agree[protocol.None](agent, protocol.CallFreeze)
	agree[protocol.None](agent, protocol.CallSync)
	agree[protocol.Command](agent, protocol.CallStart)
	agree[[]protocol.Secret](agent, protocol.CallSetSecrets)
	protocol.HandleStream(agent, protocol.CallDial, func(ctx context.Context, _ protocol.Dial, stream *channel.Stream) error {
		if err := protocol.Send(stream, protocol.None{}); err != nil {
			return err
		}
		_ = server.Serve(&oneConn{stream})
		<-ctx.Done()
		return nil
	})
	return agent
}

func agree[Request any](agent *protocol.Server, call protocol.Call) {
	protocol.Handle(agent, call, func(context.Context, Request) (protocol.None, error) { return protocol.None{}, nil })
}

// oneConn is a listener that has a single connection to give.
type oneConn struct{ conn net.Conn }

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (*oneConn) Close() error   { return nil }
func (*oneConn) Addr() net.Addr { return &net.UnixAddr{} }
