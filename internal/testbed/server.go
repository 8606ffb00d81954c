package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/datadir"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

// Limit bounds each wait of the testbed. It is far above what a slow machine needs.
const Limit = 3 * time.Minute

// Options set up a Server. The zero value runs roused with its defaults.
type Options struct {
	// Args are flags for roused, besides --data, --listen and --api. They may name another --runtime.
	Args []string
	// Env adds NAME=VALUE pairs to the environment of roused and the CLI.
	Env []string
	// Listen replaces a free loopback address. With --caddyfile it is where HTTP dials.
	Listen string
	// Host, if not nil, is where roused runs, on its default ports. It must be on the LAN.
	Host *netns.Host
	// Bin replaces the folder of the programs.
	Bin string
	// User runs roused and the CLI as another user.
	User *syscall.Credential
	// Disk, if it has a size, holds the data folder.
	Disk Disk

	noSpares bool
}

// Server is one data folder, and the roused that runs on it. It keeps its addresses
// and its token from one start to the next.
type Server struct {
	// Options may be changed before a Restart.
	Options
	// Root holds the data folder, the log, and the home folder of roused and the CLI.
	Root, Data string
	// API is a URL.
	API, Token string
	Client     *api.Client
	// HTTP sends every request to the router, whatever its host.
	HTTP *http.Client

	process *os.Process
	exited  chan struct{}
	exit    error // set before exited is closed
}

// Start runs roused on a new data folder and waits until it is healthy.
func Start(ctx context.Context, options Options) (_ *Server, err error) {
	if err := netns.Check(); err != nil {
		return nil, err
	}
	s := &Server{Options: options}
	if s.Bin == "" {
		if s.Bin, err = Bin(); err != nil {
			return nil, err
		}
	}
	if s.Root, err = os.MkdirTemp("", "rouse-server-"); err != nil {
		return nil, err
	}
	s.Data = filepath.Join(s.Root, "data")
	s.Listen, s.API = cmp.Or(s.Listen, FreeAddress()), "http://"+FreeAddress()
	if s.Host != nil {
		s.Listen, s.API = s.Host.Address().String()+":8080", "http://"+s.Host.Address().String()+":7070"
	}
	s.HTTP = &http.Client{
		Timeout:       Limit,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DialContext: s.DialRouter, DisableCompression: true, MaxIdleConnsPerHost: 64},
	}
	if s.User != nil {
		err = os.Chown(s.Root, int(s.User.Uid), int(s.User.Gid))
	}
	if err = errors.Join(err, s.mountDisk()); err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

var addressesGiven sync.Map

// FreeAddress returns a new loopback address that nothing listens on. Its port is
// below those of outgoing connections, so it stays free across a restart.
func FreeAddress() string {
	var address string
	for range 1000 {
		address = fmt.Sprintf("127.0.0.1:%d", 12000+rand.IntN(20000))
		if _, given := addressesGiven.LoadOrStore(address, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close()
			break
		}
	}
	return address
}

// DialRouter connects to the router. It ignores the address, and so fits http.Transport.
func (s *Server) DialRouter(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", s.Listen)
}

// URL is where the router serves a port under the default domain, for use with HTTP.
func (s *Server) URL(ref string, port uint16) string {
	_, listenPort, _ := net.SplitHostPort(s.Listen)
	return fmt.Sprintf("http://%d-%s.localhost:%s", port, ref, listenPort)
}

// Restart stops roused if it runs, starts it, and waits until it is healthy.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Stop(); err != nil {
		return err
	}
	args := []string{"--runtime", Runtime(), "--data", s.Data, "--api", strings.TrimPrefix(s.API, "http://")}
	if s.noSpares {
		args = append(args, "--spares", "0")
	}
	if !slices.Contains(s.Args, "--caddyfile") {
		args = append(args, "--listen", s.Listen)
	}
	if err := s.spawn(s.Program(context.WithoutCancel(ctx), "roused", append(args, s.Args...)...)); err != nil {
		return err
	}
	if err := s.awaitHealth(ctx); err != nil {
		return fmt.Errorf("roused did not start: %w\n%s", err, s.Log())
	}
	if s.Client != nil {
		return nil
	}
	token, err := os.ReadFile(filepath.Join(s.Data, datadir.TokenFile))
	if err != nil {
		return err
	}
	s.Token = strings.TrimSpace(string(token))
	s.Client, err = api.NewClient(s.API, s.Token)
	return err
}

func (s *Server) spawn(cmd *exec.Cmd) error {
	log, err := os.OpenFile(filepath.Join(s.Root, "roused.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	// If a test is killed, roused parks its sandboxes and so leaves no VMM. The
	// signal is tied to the starting thread, which therefore waits.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	started, exited := make(chan error), make(chan struct{})
	run := func() {
		runtime.LockOSThread()
		err := netns.Disown()
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		if err == nil {
			// Wait alone would also take the stops of a process that a test traces.
			awaitExit(cmd.Process.Pid)
			s.exit = cmd.Wait()
			close(exited)
		}
	}
	go func() {
		if s.Host == nil {
			run()
		} else if err := s.Host.Do(func() error { run(); return nil }); err != nil {
			started <- err
		}
	}()
	if err = <-started; err == nil {
		s.process, s.exited = cmd.Process, exited
	}
	return err
}

func (s *Server) awaitHealth(ctx context.Context) error {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	return Poll(ctx, func() (bool, error) {
		select {
		case <-s.exited:
			s.process = nil
			return false, fmt.Errorf("it exited: %v", s.exit) //nolint:errorlint // It is nil after exit status 0.
		default:
		}
		response, err := client.Get(s.API + "/healthz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK, nil
	})
}

// Poll calls check until it says yes or fails, for at most Limit.
func Poll(ctx context.Context, check func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, Limit)
	defer cancel()
	for {
		if ok, err := check(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(25 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// PID is the process ID of the running roused.
func (s *Server) PID() int { return s.process.Pid }

// Stop sends SIGTERM and waits. It is an error if roused does not exit with 0.
func (s *Server) Stop() error {
	if s.process == nil {
		return nil
	}
	_ = s.process.Signal(syscall.SIGTERM)
	select {
	case <-s.exited:
	case <-time.After(Limit):
		// This puts its goroutines in the log.
		_ = s.process.Signal(syscall.SIGQUIT)
		<-s.exited
	}
	s.forget()
	if s.exit != nil {
		return fmt.Errorf("roused did not stop cleanly: %w", s.exit)
	}
	return nil
}

// Kill ends roused as a crash would. Its VMMs go on.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
		s.forget()
	}
}

func (s *Server) forget() {
	s.process = nil
	s.HTTP.CloseIdleConnections()
	if s.Client != nil {
		s.Client.Close()
	}
}

// Log returns all that roused has written, over all its starts.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.Root, "roused.log"))
	return string(log)
}

// Close kills roused and its VMMs, and deletes their files. It is an error if roused
// had ended by itself, or if the race detector has reported.
func (s *Server) Close() (err error) {
	if s.process != nil {
		select {
		case <-s.exited:
			err = fmt.Errorf("roused ended by itself:\n%s", s.Log())
		default:
		}
	}
	s.Kill()
	if log := s.Log(); strings.Contains(log, "WARNING: DATA RACE") {
		err = errors.Join(err, fmt.Errorf("roused has a data race:\n%s", log))
	}
	err = errors.Join(err, s.killVMMs())
	s.unmountDisk()
	return errors.Join(err, os.RemoveAll(s.Root))
}
