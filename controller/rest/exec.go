package rest

import (
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/journal"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// guestCallLimit is how long a guest has to start or signal a process.
const guestCallLimit = time.Minute

type execInput struct {
	SandboxPath
	Body api.ExecRequest
}

func (s *server) registerExec() {
	const path = "/v1/sandboxes/{sb}/exec"
	huma.Register(s.api, needs(route(http.MethodPost, path, processTag, "exec", "Run a program to its end"), api.CapabilityExec),
		func(ctx context.Context, in *execInput) (*reply[api.ExecResult], error) {
			return answer(s.exec(ctx, in.Sandbox, in.Body))
		})
	op := s.sessionRoute(path, "execSession", "Run a program with streamed input and output")
	op.Description = "The client's first message is a " + content[api.SessionRequest](s, "")[""].Schema.Ref + ". " + op.Description
	s.sessionStream(op, s.execSession)
}

func (s *server) exec(ctx context.Context, ref string, req api.ExecRequest) (api.ExecResult, error) {
	input := []byte(req.Stdin)
	if req.Encoding == api.EncodingBase64 {
		var err error
		if input, err = base64.StdEncoding.DecodeString(req.Stdin); err != nil {
			return api.ExecResult{}, api.Invalid("stdin", "is not base64")
		}
	}
	process, err := processOf(api.SessionRequest{Program: req.Program, Stdin: len(input) > 0})
	if err != nil {
		return api.ExecResult{}, err
	}
	lease, err := s.controller.Admit(ctx, ref, true)
	if err != nil {
		return api.ExecResult{}, err
	}
	defer lease.Release()
	session, err := startExec(ctx, lease.Guest(), process)
	if err != nil {
		return api.ExecResult{}, err
	}
	defer session.Close()
	go func() {
		_, _ = session.Write(input)
		_ = session.CloseWrite()
	}()
	var output api.Capture
	stdout, stderr := output.Writers()
	exit, err := session.Wait(ctx, stdout, stderr)
	return output.Result(journal.ExitOf(exit), req.Encoding), guestError(err)
}

func (s *server) execSession(ctx context.Context, r *http.Request, peer *socket) (api.Exit, error) {
	req, err := peer.readRequest(ctx)
	if err != nil {
		return api.Exit{}, err
	}
	process, err := processOf(req)
	if err != nil {
		return api.Exit{}, err
	}
	ctx = peer.listen(ctx)
	lease, err := s.controller.Admit(ctx, r.PathValue("sb"), true)
	if err != nil {
		return api.Exit{}, err
	}
	defer holdWhileRunning(lease)()
	session, err := startExec(ctx, lease.Guest(), process)
	if err != nil {
		return api.Exit{}, err
	}
	return peer.relay(ctx, session)
}

func startExec(ctx context.Context, g *guest.Client, process protocol.Process) (*guest.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, guestCallLimit)
	defer cancel()
	session, err := g.Exec(ctx, process)
	return session, guestError(err)
}

func processOf(req api.SessionRequest) (protocol.Process, error) {
	process := protocol.Process{
		Args: req.Command, User: req.User, WorkDir: req.WorkDir, Timeout: time.Duration(req.Timeout),
		Stdin: req.Stdin, Terminal: (*protocol.Window)(req.Terminal),
	}
	for _, name := range slices.Sorted(maps.Keys(req.Env)) {
		process.Env = append(process.Env, name+"="+req.Env[name])
	}
	return process, req.Validate()
}
