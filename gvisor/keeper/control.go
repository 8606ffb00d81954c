package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"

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
)

const (
	done      = "\x00"
	maxAnswer = 8 << 10
)

// Refusal is a keeper's own answer that an order failed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Send has the keeper at a socket carry out an order.
func (o Order) Send(ctx context.Context, socket string) error {
	conn, err := unixsock.Dial(ctx, socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	_, err = conn.Write([]byte{byte(o)})
	answer, readErr := io.ReadAll(io.LimitReader(conn, maxAnswer))
	switch {
	case string(answer) == done:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(answer) > 0:
		return Refusal(answer)
	}
	return errors.Join(errors.New("the keeper did not answer"), err, readErr)
}

func (k *keeper) serve(control net.Listener) error {
	for {
		conn, err := control.Accept()
		if err != nil {
			return err
		}
		var order [1]byte
		if _, err := conn.Read(order[:]); err == nil {
			answer := done
			if err := k.carryOut(Order(order[0])); err != nil {
				answer = err.Error()
			}
			_, _ = io.WriteString(conn, answer)
		}
		_ = conn.Close()
	}
}

func (k *keeper) carryOut(order Order) (err error) {
	if k.sentry == nil {
		if order != Boot && order != Restore {
			return errors.New("the sandbox has not started")
		}
		k.sentry, err = k.start(order == Restore)
		return err
	}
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
		return k.sentry.save()
	case Settle:
		return unix.Syncfs(int(k.disk.Fd()))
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
	err := k.sentry.call(method, nil)
	if err == nil {
		k.paused = paused
	}
	return err
}
