// Package sshd is the SSH server of a sandbox that has none. It runs on the host, so
// the guest pays for no cryptography and never sees its host key, and it turns
// sessions and forwards into calls to the guest's agent.
//
// It authenticates nobody: whoever hands it a connection has done that.
package sshd

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/splice"
)

const (
	// version starts as it does because OpenSSH's client tells only such a server that
	// its output has closed. Otherwise `ssh HOST yes | head` would never end.
	version = "SSH-2.0-OpenSSH_compatible_Rouse"
	// handshakeLimit is how long a client has to finish the key exchange.
	handshakeLimit = time.Minute
	// maxChannels is how many sessions and forwards one connection carries at a time.
	maxChannels = 256
)

// Sandbox is what one caller may do in one running sandbox. Its errors are shown to the caller.
type Sandbox interface {
	// Exec starts a process that has a Login.
	Exec(ctx context.Context, process protocol.Process) (*guest.Session, error)
	// Dial connects to a port on the guest's loopback.
	Dial(ctx context.Context, port uint16) (splice.Conn, error)
}

// Serve speaks SSH on conn until the client leaves or ctx ends, and then ends all
// that the client started. It closes conn.
func Serve(ctx context.Context, conn net.Conn, hostKey ed25519.PrivateKey, sandbox Sandbox) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { splice.Reset(conn, context.Cause(ctx)) })()
	signer, err := ssh.NewSignerFromKey(hostKey)
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: version}
	config.AddHostKey(signer)
	_ = conn.SetDeadline(time.Now().Add(handshakeLimit))
	client, offers, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	go ssh.DiscardRequests(requests)

	user := client.User()
	if user == api.SSHDefaultUser {
		user = ""
	}
	var channels sync.WaitGroup
	defer channels.Wait()
	connected, cancel := context.WithCancel(ctx)
	defer cancel()
	room := make(chan struct{}, maxChannels)
	for offer := range offers {
		select {
		case room <- struct{}{}:
			channels.Go(func() {
				defer func() { <-room }()
				serveChannel(connected, offer, sandbox, user)
			})
		default:
			_ = offer.Reject(ssh.ResourceShortage, fmt.Sprintf("one connection may have %d sessions and forwards at a time", maxChannels))
		}
	}
	return nil
}

func serveChannel(ctx context.Context, offer ssh.NewChannel, sandbox Sandbox, user string) {
	switch offer.ChannelType() {
	case "session":
		if channel, requests, err := offer.Accept(); err == nil {
			s := &session{sandbox: sandbox, channel: channel, process: protocol.Process{User: user, Stdin: true}}
			s.serve(ctx, requests)
		}
	case "direct-tcpip":
		forward(ctx, offer, sandbox)
	default:
		_ = offer.Reject(ssh.UnknownChannelType, "only sessions, and forwards to the sandbox's TCP ports, are served")
	}
}

var loopbackNames = []string{"localhost", "127.0.0.1", "::1"}

// forward serves one connection of ssh -L, -D or -W.
func forward(ctx context.Context, offer ssh.NewChannel, sandbox Sandbox) {
	var to struct {
		Host     string
		Port     uint32
		From     string
		FromPort uint32
	}
	err := ssh.Unmarshal(offer.ExtraData(), &to)
	if err != nil || to.Port == 0 || to.Port > 65535 || !slices.Contains(loopbackNames, strings.ToLower(to.Host)) {
		_ = offer.Reject(ssh.Prohibited, "a forward leads only to a port on the sandbox's own localhost")
		return
	}
	inner, err := sandbox.Dial(ctx, uint16(to.Port))
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		splice.Reset(inner, err)
		return
	}
	outer := forwarded{channel, make(chan struct{})}
	go func() {
		ssh.DiscardRequests(requests)
		close(outer.done)
	}()
	_ = splice.Join(ctx, outer, inner)
}

// forwarded is a channel that tells when the client has closed it.
type forwarded struct {
	ssh.Channel
	done chan struct{}
}

func (f forwarded) Done() <-chan struct{} { return f.done }
