package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/rouse-vm/rouse/internal/unixsock"
)

// Order is a command to a keeper. Each takes one connection, so a new roused finds no
// half-said one, and they are carried out in turn:
//
//	roused: order (1)
//	keeper: done (1), or the text of an error
//
// A running sandbox keeps its old keeper, so orders are only ever added.
type Order byte

// The orders.
const (
	// Boot starts a new guest, and Restore the one in the folder's memory image.
	Boot    Order = 'b'
	Restore Order = 'r'
	Ping    Order = '?'
	// Pause and Continue may be repeated.
	Pause    Order = 'p'
	Continue Order = 'c'
	// HangUp has the next Continue reset the guest's TCP connections over its NIC.
	HangUp Order = 'h'
	// Save writes the memory image of a paused guest, unsynced.
	Save Order = 's'
	// Settle writes all that the host has cached of the disk to its file.
	Settle Order = 'd'
	// redial is answered with the channel.
	redial Order = 'o'
)

// Send has the keeper at a socket carry out an order.
func (o Order) Send(ctx context.Context, socket string) error {
	_, err := o.send(ctx, socket)
	return err
}

// Redial returns the channel of the keeper at a socket.
func Redial(ctx context.Context, socket string) (Channel, error) {
	return channelOf(redial.send(ctx, socket))
}

func (o Order) send(ctx context.Context, socket string) ([]*os.File, error) {
	conn, err := unixsock.Dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte{byte(o)}); err != nil {
		return nil, err
	}
	return await(ctx, conn)
}

func (k *keeper) serve(control *net.UnixListener) error {
	for {
		conn, err := control.AcceptUnix()
		if err != nil {
			return err
		}
		var order [1]byte
		if _, err := conn.Read(order[:]); err == nil {
			k.obey(conn, Order(order[0]))
		}
		_ = conn.Close()
	}
}

func (k *keeper) obey(conn *net.UnixConn, order Order) {
	switch {
	case !k.tried && (order == Boot || order == Restore):
		k.starting.Lock()
		defer k.starting.Unlock()
		err := k.startWithDisk(order == Restore)
		k.tried, k.started = true, err == nil
		_ = answer(conn, err)
	case !k.started:
		_ = answer(conn, errors.New("the sandbox has not started"))
	case order == redial:
		_ = answer(conn, nil, k.sentry.channel...)
	default:
		_ = answer(conn, k.carryOut(order))
	}
}

func (k *keeper) carryOut(order Order) error {
	switch order {
	case Ping:
		return k.sentry.alive()
	case Pause:
		return k.setPaused(true)
	case Continue:
		if k.hungUp && k.NIC {
			k.nic.resetConnections()
		}
		k.hungUp = false
		return k.setPaused(false)
	case HangUp:
		k.hungUp = true
		return nil
	case Save:
		return k.save()
	case Settle:
		return k.settle()
	default:
		return fmt.Errorf("the keeper takes no order %q now", order)
	}
}

// setPaused keeps count, because the sentry's pauses nest and one resume too many ends it.
func (k *keeper) setPaused(paused bool) error {
	if paused == k.paused {
		return nil
	}
	method := "Resume"
	if paused {
		method = "Pause"
	}
	err := call(k.sentry, method, struct{}{})
	if err == nil {
		k.paused = paused
	}
	return err
}
