package ingress

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// continueWait is how long a body waits for 100 Continue from an app that may
	// never send one.
	continueWait = time.Second
	// uploadGrace is how long a body that is no longer wanted has to stop by itself.
	// Breaking off the read resets the client's connection, maybe before it has
	// read the answer.
	uploadGrace = 500 * time.Millisecond
)

// sink is where a streamed body goes.
type sink interface {
	// send passes on a piece. After the last, the request's trailer has its values.
	send(piece []byte, last bool) error
	// abort makes a send fail, and shows the app that the body is not whole.
	abort()
}

// upload streams a request's body to the app while the response is read, since
// an app may answer early, or as it reads. A nil upload is a body already sent.
type upload struct {
	w       http.ResponseWriter
	r       *request
	to      sink
	silence *silence

	wanted  chan struct{}
	want    func()
	stopped chan struct{}
	done    chan struct{}

	read, sent atomic.Bool
	readErr    atomic.Pointer[error]
}

func startUpload(w http.ResponseWriter, r *request, to sink, silence *silence) *upload {
	_ = http.NewResponseController(w).EnableFullDuplex()
	u := &upload{w: w, r: r, to: to, silence: silence, wanted: make(chan struct{}), stopped: make(chan struct{}), done: make(chan struct{})}
	u.want = sync.OnceFunc(func() { close(u.wanted) })
	go u.run()
	return u
}

func (u *upload) run() {
	defer close(u.done)
	if u.r.expectsContinue() {
		select {
		case <-u.wanted:
		case <-time.After(continueWait):
		case <-u.stopped:
			return
		}
	}
	// A failed write needs no report: the app's answer, or the lack of one, follows.
	u.sent.Store(u.send() == nil)
}

func (u *upload) send() error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		u.silence.pause()
		n, err := u.r.Body.Read(buffer[:])
		u.silence.restart()
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			u.readErr.Store(&err)
			u.to.abort()
			return err
		}
		u.read.Store(ended)
		if err := u.to.send(buffer[:n], ended); err != nil || ended {
			return err
		}
	}
}

// proceed lets a body go that waits for 100 Continue.
func (u *upload) proceed() {
	if u != nil {
		u.want()
	}
}

// wasRead reports whether the client has sent all of the body.
func (u *upload) wasRead() bool { return u == nil || u.read.Load() }

// wasSent reports whether the app has been sent all of the body.
func (u *upload) wasSent() bool { return u == nil || u.sent.Load() }

// beforeHead is called before any status is sent. What is left of the body must not
// then be read as the client's next request.
func (u *upload) beforeHead() {
	if !u.wasRead() && u.r.ProtoMajor == 1 {
		u.w.Header().Set("Connection", "close")
	}
}

// blame returns the client's fault, if that is what caused err.
func (u *upload) blame(err error) error {
	if u != nil && u.readErr.Load() != nil {
		return badBody(*u.readErr.Load())
	}
	return err
}

// stop ends the upload and waits for it: a body may not be read once its handler
// has returned.
func (u *upload) stop() {
	if u == nil {
		return
	}
	close(u.stopped)
	if u.r.ProtoMajor > 1 {
		// This ends a read at once, and costs only this one stream.
		_ = u.r.Body.Close()
	}
	if !u.wasSent() {
		u.to.abort()
	}
	select {
	case <-u.done:
	case <-time.After(uploadGrace):
		if !u.wasRead() {
			_ = http.NewResponseController(u.w).SetReadDeadline(time.Now())
		}
		<-u.done
	}
}
