package agent

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// backlogTime is how long a port that listens may take to accept a connection.
const backlogTime = 60 * time.Second

var errDeclined = &protocol.Error{Fault: protocol.FaultDeclined, Message: "the port takes no connection at once"}

// dialer connects to the guest's own ports, one handshake at a time for each.
// So a burst cannot overflow a small accept queue, and one caller polls a port
// that is not yet listening, however many wait for it.
type dialer struct {
	loop  *loop
	turns map[uint16]chan struct{}
}

func newDialer(l *loop) *dialer { return &dialer{l, map[uint16]chan struct{}{}} }

func (d *dialer) register(server *protocol.Server) {
	protocol.HandleAtOnce(server, protocol.CallDial, func(request protocol.Dial, stream *channel.Stream) error {
		return d.begin(&dial{Dial: request, stream: stream})
	})
	protocol.HandleAtOnce(server, protocol.CallDialAhead, func(request protocol.Dial, stream *channel.Stream) error {
		return d.begin(&dial{Dial: request, stream: stream, ahead: true})
	})
}

// dial is one call.
type dial struct {
	protocol.Dial
	handshake
	stream *channel.Stream
	// ahead is set if the host sends its bytes without waiting for a reply.
	ahead bool
	turn  chan struct{}
}

// begin is called in a pass. Only a dial that has to wait gets a goroutine.
func (d *dialer) begin(call *dial) error {
	if call.turn = d.turns[call.Port]; call.turn == nil {
		call.turn = make(chan struct{}, 1)
		d.turns[call.Port] = call.turn
	}
	first, _ := call.stream.Peek()
	started := false
	select {
	case call.turn <- struct{}{}:
		if call.start(unix.AF_INET, call.Port, len(first) > 0); call.outcome == 0 {
			<-call.turn
			return d.accept(call)
		}
		started = true
	default:
		if call.ahead {
			return errDeclined
		}
	}
	go func() {
		err := call.persist(started)
		if err == nil {
			d.loop.mu.Lock()
			defer d.loop.mu.Unlock()
			err = d.accept(call)
		}
		if err != nil {
			call.stream.Abort(protocol.EncodeError(err))
		}
	}()
	return nil
}

// accept hands a connection to the loop, whose mu the caller holds.
func (d *dialer) accept(call *dial) error {
	if !call.ahead {
		// If the host has gone, the relay finds that.
		_ = protocol.Send(call.stream, protocol.None{})
	}
	return d.loop.join(call.socket, call.stream, call.lateACKs)
}

// persist tries until the call is connected or its time is up. If it has started, it has the turn.
func (call *dial) persist(started bool) error {
	since := time.Now()
	for pause := 2 * time.Millisecond; ; pause, started = min(pause+pause/4, 20*time.Millisecond), false {
		if !started && !call.restart() {
			return errors.New("the host has given up")
		}
		call.conclude(min(pause, call.Wait-time.Since(since)))
		switch waited := time.Since(since); {
		case call.outcome == 0:
			return nil
		case call.ahead:
			return errDeclined
		case call.outcome == unix.ECONNREFUSED && waited >= call.Wait:
			return &protocol.Error{Fault: protocol.FaultNotListening, Message: fmt.Sprintf("nothing listens on port %d", call.Port)}
		case call.outcome == unix.EAGAIN && waited >= max(call.Wait, backlogTime):
			return &protocol.Error{Fault: protocol.FaultLimit, Message: fmt.Sprintf("port %d accepts no connections: its accept queue is full", call.Port)}
		case call.outcome != unix.ECONNREFUSED && call.outcome != unix.EAGAIN:
			return call.outcome
		}
	}
}

// restart waits for the turn and starts a handshake, unless the stream has ended.
func (call *dial) restart() bool {
	select {
	case call.turn <- struct{}{}:
	case <-call.stream.Done():
		return false
	}
	if _, open := call.stream.Credit(); !open {
		<-call.turn
		return false
	}
	call.start(unix.AF_INET, call.Port, false)
	return true
}

// conclude finishes the handshake, tries the other loopback address if need be, and gives
// up the turn. After a refusal it keeps that for a pause.
func (call *dial) conclude(pause time.Duration) {
	defer func() { <-call.turn }()
	if call.finish(); call.outcome != unix.ECONNREFUSED {
		return
	}
	call.start(unix.AF_INET6, call.Port, false)
	if call.finish(); call.outcome != 0 && call.outcome != unix.EAGAIN {
		// A kernel may have no IPv6 at all.
		call.outcome = unix.ECONNREFUSED
		time.Sleep(pause)
	}
}
