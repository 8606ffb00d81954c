package sshd

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/splice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeSandbox runs processes that last until they are signalled, and dials nothing.
type fakeSandbox struct {
	guest   *guest.Client
	started chan protocol.Process
	ended   chan struct{}
}

func (f *fakeSandbox) Exec(ctx context.Context, process protocol.Process) (*guest.Session, error) {
	return f.guest.Exec(ctx, process)
}

func (*fakeSandbox) Dial(context.Context, uint16) (splice.Conn, error) {
	return nil, errors.New("nothing listens")
}

func connect(t *testing.T, user string) (*ssh.Client, *fakeSandbox) {
	t.Helper()
	sandbox := &fakeSandbox{started: make(chan protocol.Process, 1), ended: make(chan struct{}, 1)}
	agent, signals := new(protocol.Server), make(chan int, 1)
	protocol.HandleStream(agent, protocol.CallExec, func(ctx context.Context, process protocol.Process, stream *channel.Stream) error {
		defer func() { sandbox.ended <- struct{}{} }()
		sandbox.started <- process
		_ = protocol.Send(stream, protocol.None{})
		select {
		case number := <-signals:
			_, _ = stream.Write(protocol.Exit{Code: uint8(128 + number)}.Frame())
		case <-ctx.Done():
		}
		return nil
	})
	protocol.Handle(agent, protocol.CallSignal, func(_ context.Context, signal protocol.Signal) (protocol.None, error) {
		signals <- signal.Number
		return protocol.None{}, nil
	})
	sandbox.guest = guesttest.Connect(t, agent)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	public, private, _ := ed25519.GenerateKey(nil)
	served := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			err = Serve(t.Context(), conn, private, sandbox)
		}
		served <- err
	}()
	key, _ := ssh.NewPublicKey(public)
	client, err := ssh.Dial("tcp", listener.Addr().String(), &ssh.ClientConfig{User: user, HostKeyCallback: ssh.FixedHostKey(key)})
	check(t, err)
	t.Cleanup(func() { _ = client.Close(); check(t, <-served) })
	return client, sandbox
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASessionTakesSignalsAndRunsOneProgram(t *testing.T) {
	client, sandbox := connect(t, "default")
	session, err := client.NewSession()
	check(t, err)
	check(t, errors.Join(session.Setenv("A", "b=c"), session.RequestPty("vt100", 1<<20, 80, nil)))
	for name, value := range map[string]string{"": "x", "A=B": "x", "NUL": "\x00", "HUGE": strings.Repeat("x", maxEnvBytes)} {
		if session.Setenv(name, value) == nil {
			t.Errorf("the variable %q was taken", name)
		}
	}
	check(t, session.Start("sleep 1000"))
	got := <-sandbox.started
	if got.User != "" || strings.Join(got.Env, " ") != "A=b=c TERM=vt100" || string(got.Login.Script) != "sleep 1000" ||
		*got.Terminal != (protocol.Window{Columns: 80, Rows: 65535}) {
		t.Errorf("the guest was asked for %+v", got)
	}
	if ok, _ := session.SendRequest("shell", true, nil); ok {
		t.Error("a second program was started")
	}
	check(t, session.Signal(ssh.SIGTERM))
	if exit, ok := errors.AsType[*ssh.ExitError](session.Wait()); !ok || exit.ExitStatus() != 143 {
		t.Errorf("it ended with %v", exit)
	}
}

func TestAProcessEndsWithItsClient(t *testing.T) {
	client, sandbox := connect(t, "nobody")
	session, err := client.NewSession()
	check(t, err)
	check(t, errors.Join(session.Setenv("LD_PRELOAD", "x"), session.RequestSubsystem("sftp")))
	if got := <-sandbox.started; got.User != "nobody" || !got.Login.SFTP || got.Env != nil {
		t.Errorf("the guest was asked for %+v", got)
	}
	check(t, client.Close())
	<-sandbox.ended
}

func TestChannelsAreLimitedInKindAndNumber(t *testing.T) {
	client, _ := connect(t, "default")
	refused := func(want ssh.RejectionReason) func(io.Closer, error) {
		return func(_ io.Closer, err error) {
			t.Helper()
			if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); !ok || refusal.Reason != want {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	}
	refused(ssh.ConnectionFailed)(client.Dial("tcp", "LocalHost:80"))
	refused(ssh.Prohibited)(client.Dial("tcp", "localhost:0"))
	refused(ssh.Prohibited)(client.Dial("tcp", "localhost.invalid:80"))
	refused(ssh.UnknownChannelType)(client.Dial("unix", "/run/app.sock"))

	client, _ = connect(t, "default")
	for range maxChannels {
		_, err := client.NewSession()
		check(t, err)
	}
	refused(ssh.ResourceShortage)(client.NewSession())
}

func FuzzSessionRequests(f *testing.F) {
	f.Add("env", ssh.Marshal(struct{ Name, Value string }{"A", "b"}))
	f.Add("pty-req", ssh.Marshal(struct {
		Term       string
		A, B, C, D uint32
		Modes      string
	}{Term: "xterm"}))
	f.Add("exec", ssh.Marshal(struct{ Command string }{"true"}))
	f.Add("window-change", make([]byte, 16))
	f.Add("signal", ssh.Marshal(struct{ Name string }{"TERM"}))
	f.Fuzz(func(t *testing.T, kind string, payload []byte) {
		s, request := new(session), &ssh.Request{Type: kind, Payload: payload}
		if loginOf(request) != nil && s.adjust(t.Context(), request) {
			t.Error("it both starts and adjusts a process")
		}
		s.adjust(t.Context(), request)
		for _, variable := range s.process.Env {
			if strings.IndexByte(variable, '=') < 1 || strings.Contains(variable, "\x00") || len(variable) > maxEnvBytes {
				t.Errorf("it set %q", variable)
			}
		}
	})
}
