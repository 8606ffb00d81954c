package rest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	processTag    = "Processes"
	processesPath = "/v1/sandboxes/{sb}/processes"
	processPath   = processesPath + "/{id}"
	// freshnessLimit is how long a read waits for a running guest's latest, before it answers without.
	freshnessLimit = 3 * time.Second
)

// ProcessPath is the process in a route's path.
type ProcessPath struct {
	SandboxPath
	ID string `path:"id" doc:"The process's ID. The sandbox's own command is main."`
}

type startProcessInput struct {
	SandboxPath
	Body api.ProcessRequest
}

type waitProcessInput struct {
	ProcessPath
	Waiting
}

type signalProcessInput struct {
	ProcessPath
	Body *api.SignalRequest
}

func (s *server) registerProcesses() {
	s.registerExec()
	s.registerLogs()
	start := needs(route(http.MethodPost, processesPath, processTag, "startProcess", "Start a background process"), api.CapabilityExec)
	start.DefaultStatus = http.StatusCreated
	huma.Register(s.api, start, func(ctx context.Context, in *startProcessInput) (*reply[api.Process], error) {
		return answer(s.startProcess(ctx, in.Sandbox, in.Body))
	})
	huma.Register(s.api, needs(route(http.MethodGet, processesPath, processTag, "listProcesses", "List processes, without a wake"), api.CapabilityExec, api.CapabilityRead),
		func(ctx context.Context, in *SandboxPath) (*reply[api.Page[api.Process]], error) {
			return answerList(s.listProcesses(ctx, in.Sandbox))
		})
	huma.Register(s.api, needs(route(http.MethodGet, processPath, processTag, "getProcess", "Read a process, without a wake"), api.CapabilityExec, api.CapabilityRead),
		func(ctx context.Context, in *ProcessPath) (*reply[api.Process], error) {
			return answer(s.getProcess(ctx, *in))
		})
	huma.Register(s.api, needs(route(http.MethodPost, processPath+"/wait", processTag, "waitProcess", "Wait for a process to end, by default for up to 5m"), api.CapabilityExec),
		func(ctx context.Context, in *waitProcessInput) (*reply[api.Process], error) {
			return answer(s.waitProcess(ctx, in.ProcessPath, cmp.Or(in.duration(), api.MaxWait)))
		})
	huma.Register(s.api, needs(route(http.MethodPost, processPath+"/signal", processTag, "signalProcess", "Signal a process and its group"), api.CapabilityExec),
		func(ctx context.Context, in *signalProcessInput) (*reply[api.Process], error) {
			return answer(s.signalProcess(ctx, in.ProcessPath, orZero(in.Body)))
		})
	s.sessionStream(s.sessionRoute(processPath+"/attach", "attachProcess", "Join a process's input and output"), s.attachSession)
}

// freshJournal returns the key of a sandbox's journal, without a wake and without being activity.
func (s *server) freshJournal(ctx context.Context, ref string) (key string, err error) {
	key, g, err := s.controller.Peek(ref)
	if err == nil && g != nil {
		ctx, cancel := context.WithTimeout(ctx, freshnessLimit)
		defer cancel()
		_ = s.controller.Journal().Flush(ctx, key, g)
	}
	return key, err
}

func (s *server) listProcesses(ctx context.Context, ref string) ([]api.Process, error) {
	key, err := s.freshJournal(ctx, ref)
	if err != nil {
		return nil, err
	}
	processes, err := s.controller.Journal().Processes(key)
	if len(processes) > 0 {
		s.describeMain(ctx, key, &processes[0])
	}
	return processes, err
}

func (s *server) getProcess(ctx context.Context, path ProcessPath) (api.Process, error) {
	key, err := s.freshJournal(ctx, path.Sandbox)
	if err != nil {
		return api.Process{}, err
	}
	process, err := s.controller.Journal().Process(key, path.ID)
	s.describeMain(ctx, key, &process)
	return process, err
}

func (s *server) describeMain(ctx context.Context, sandboxID string, process *api.Process) {
	if process.ID == api.MainProcess {
		sandbox, _ := s.controller.Get(ctx, sandboxID)
		process.Command = append([]string{}, sandbox.Command...)
	}
}

func (s *server) startProcess(ctx context.Context, ref string, req api.ProcessRequest) (api.Process, error) {
	process, err := processOf(req.SessionRequest)
	if err != nil {
		return api.Process{}, err
	}
	lease, err := s.controller.Admit(ctx, ref, true)
	if err != nil {
		return api.Process{}, err
	}
	defer lease.Release()
	started, err := s.controller.Journal().Spawn(ctx, lease.SandboxID(), lease.Guest(), process, req.KeepAwake)
	return started, guestError(err)
}

// admitProcess returns no lease for a background process that has ended: the
// journal knows all about it, so there is nothing to wake its sandbox for.
func (s *server) admitProcess(ctx context.Context, path ProcessPath) (*controller.Lease, error) {
	key, _, err := s.controller.Peek(path.Sandbox)
	if err != nil {
		return nil, err
	}
	if path.ID != api.MainProcess {
		if process, err := s.controller.Journal().Process(key, path.ID); err != nil || process.Status.Ended() {
			return nil, err
		}
	}
	return s.controller.Admit(ctx, key, true)
}

// onProcess calls do if the process may be running, and returns its state after that.
func (s *server) onProcess(ctx context.Context, path ProcessPath, do func(*guest.Client) error) (api.Process, error) {
	lease, err := s.admitProcess(ctx, path)
	if err != nil {
		return api.Process{}, err
	}
	if lease != nil {
		defer lease.Release()
		if err := do(lease.Guest()); err != nil && !forgotten(err) {
			return api.Process{}, guestError(err)
		}
		if err := s.controller.Journal().Flush(ctx, lease.SandboxID(), lease.Guest()); err != nil {
			return api.Process{}, guestError(err)
		}
		path.Sandbox = lease.SandboxID()
	}
	return s.getProcess(ctx, path)
}

// forgotten reports whether the guest has dropped a process, as it does once the journal has its end.
func forgotten(err error) bool {
	refusal, ok := errors.AsType[*protocol.Error](err)
	return ok && refusal.Fault == protocol.FaultNotFound
}

func (s *server) waitProcess(ctx context.Context, path ProcessPath, wait time.Duration) (api.Process, error) {
	return s.onProcess(ctx, path, func(g *guest.Client) error {
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if _, err := g.Wait(waiting, path.ID); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return nil
	})
}

func (s *server) signalProcess(ctx context.Context, path ProcessPath, req api.SignalRequest) (api.Process, error) {
	number, err := parseSignal(cmp.Or(req.Signal, "TERM"))
	if err != nil {
		return api.Process{}, err
	}
	return s.onProcess(ctx, path, func(g *guest.Client) error {
		ctx, cancel := context.WithTimeout(ctx, guestCallLimit)
		defer cancel()
		return g.Signal(ctx, path.ID, number)
	})
}

func parseSignal(text string) (int, error) {
	number, err := protocol.ParseSignal(text)
	if err != nil {
		return 0, api.Invalid("signal", "%v", err)
	}
	return number, nil
}

func (s *server) attachSession(ctx context.Context, r *http.Request, peer *socket) (api.Exit, error) {
	path := ProcessPath{SandboxPath{Sandbox: r.PathValue("sb")}, r.PathValue("id")}
	ctx = peer.listen(ctx)
	lease, err := s.admitProcess(ctx, path)
	if err != nil {
		return api.Exit{}, err
	}
	if lease != nil {
		defer holdWhileRunning(lease)()
		opening, cancel := context.WithTimeout(ctx, guestCallLimit)
		defer cancel()
		if session, err := lease.Guest().Attach(opening, path.ID); err == nil {
			return peer.relay(ctx, session)
		} else if !forgotten(err) {
			return api.Exit{}, guestError(err)
		}
	}
	return s.replay(ctx, path, peer)
}

// replay stands in for a session with a process that has ended.
func (s *server) replay(ctx context.Context, path ProcessPath, peer *socket) (api.Exit, error) {
	key, err := s.freshJournal(ctx, path.Sandbox)
	if err != nil {
		return api.Exit{}, err
	}
	process, err := s.controller.Journal().Process(key, path.ID)
	if err != nil {
		return api.Exit{}, err
	}
	exit, err := process.Exit()
	if err == nil {
		err = peer.send(ctx, api.SessionMessage{Type: api.SessionStarted})
	}
	if err == nil {
		err = s.controller.Journal().CopyLog(ctx, peer.output(api.StdoutTag), key, path.ID, api.LogOptions{})
	}
	return exit, err
}
