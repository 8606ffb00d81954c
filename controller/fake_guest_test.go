package controller_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// deafPort is the one port on which a fake guest does not listen.
const deafPort = 9

// fakeMemory is what a fake guest keeps in its memory.
type fakeMemory struct {
	machine                            controller.Machine
	boot                               uint64
	identity                           protocol.Identity
	frozen, booted, started, unmounted bool
	command                            protocol.Command
	secrets                            []protocol.Secret
	processes                          map[string]protocol.Phase
	requests                           int
	stallsPulls                        bool
}

// call registers a call that is one step.
func call[Request, Reply any](i *fakeInstance, server *protocol.Server, number protocol.Call, name string, do func(Request) (Reply, error)) {
	protocol.Handle(server, number, func(_ context.Context, request Request) (reply Reply, err error) {
		err = i.step(name, func() (err error) { reply, err = do(request); return err })
		return reply, err
	})
}

func command[Request any](i *fakeInstance, server *protocol.Server, number protocol.Call, name string, do func(Request)) {
	call(i, server, number, name, func(request Request) (protocol.None, error) { do(request); return protocol.None{}, nil })
}

func (i *fakeInstance) agent() *protocol.Server {
	server, m := new(protocol.Server), i.memory
	protocol.HandleAtOnce(server, protocol.CallResume, func(request protocol.Resume, stream *channel.Stream) error {
		return i.step("Resume", func() error {
			m.identity, m.frozen = request.Identity, false
			return protocol.Send(stream, protocol.Resumed{Version: protocol.Version, Booted: m.booted})
		})
	})
	command(i, server, protocol.CallBoot, "Boot", func(protocol.None) { m.booted = true })
	command(i, server, protocol.CallFreeze, "Freeze", func(protocol.None) { m.frozen = true })
	command(i, server, protocol.CallSync, "Sync", func(protocol.None) {})
	command(i, server, protocol.CallUnmount, "Unmount", func(protocol.None) { m.unmounted = true })
	command(i, server, protocol.CallSetSecrets, "SetSecrets", func(secrets []protocol.Secret) { m.secrets = secrets })
	command(i, server, protocol.CallStart, "Command", func(c protocol.Command) { m.command, m.started = c, true })
	command(i, server, protocol.CallStopAll, "StopAll", func(protocol.StopAll) {
		if m.started {
			i.state.files["/data/stopped"] = "cleanly"
		}
		m.started = false
	})
	call(i, server, protocol.CallSpawn, "Spawn", func(process protocol.Process) (protocol.State, error) {
		m.processes = map[string]protocol.Phase{process.ID: protocol.PhaseRunning}
		return protocol.State{Phase: protocol.PhaseRunning}, nil
	})
	protocol.Handle(server, protocol.CallAwaitNews, func(ctx context.Context, none protocol.None) (protocol.None, error) {
		<-ctx.Done()
		return none, ctx.Err()
	})
	protocol.Handle(server, protocol.CallDial, i.dial)
	protocol.HandleStream(server, protocol.CallPull, i.pull)
	protocol.HandleStream(server, protocol.CallExec, i.exec)
	i.registerFiles(server)
	return server
}

// dial stands for a request.
func (i *fakeInstance) dial(ctx context.Context, request protocol.Dial) (none protocol.None, err error) {
	if request.Port == deafPort {
		select {
		case <-time.After(request.Wait):
		case <-ctx.Done():
		}
		return none, &protocol.Error{Fault: protocol.FaultNotListening, Message: "refused"}
	}
	return none, i.step("Dial", func() error {
		m := i.memory
		if m.frozen || !m.started || m.unmounted {
			return i.driver.misuse("a request reached a guest that cannot serve: %+v", *m)
		}
		m.requests++
		return nil
	})
}

func (i *fakeInstance) pull(ctx context.Context, request protocol.Pull, stream *channel.Stream) error {
	var phases map[string]protocol.Phase
	var stalls bool
	if err := i.step("Pull", func() error { phases, stalls = maps.Clone(i.memory.processes), i.memory.stallsPulls; return nil }); err != nil {
		return err
	}
	if stalls {
		<-ctx.Done()
	}
	err := protocol.Send(stream, protocol.Pulled{Boot: i.memory.boot})
	for _, cursor := range request.Cursors {
		err = errors.Join(err, protocol.Send(stream, protocol.Report{State: protocol.State{Phase: phases[cursor.ID]}}))
	}
	return err
}

// exec is a step named after its program. "hang" never ends, "slow" takes 3 s, and
// "fail" prints the secrets and exits with 7.
func (i *fakeInstance) exec(ctx context.Context, process protocol.Process, stream *channel.Stream) error {
	var secrets []protocol.Secret
	if err := errors.Join(i.step(process.Args[0], func() error { secrets = i.memory.secrets; return nil }), protocol.Send(stream, protocol.None{})); err != nil {
		return err
	}
	var exit protocol.Exit
	switch process.Args[0] {
	case "hang":
		<-ctx.Done()
	case "slow":
		time.Sleep(3 * time.Second)
	case "fail":
		frame := append(make([]byte, protocol.OutputHeader), "oops"...)
		for _, secret := range secrets {
			frame = append(frame, " "+secret.Value...)
		}
		_, _ = stream.Write(protocol.SealOutput(frame, protocol.OutputStderr))
		exit.Code = 7
	}
	_, err := stream.Write(exit.Frame())
	return err
}

// registerFiles sends an export as JSON.
func (i *fakeInstance) registerFiles(server *protocol.Server) {
	below := func(paths ...protocol.Path) map[string]string {
		files := maps.Clone(i.state.files)
		maps.DeleteFunc(files, func(name, _ string) bool {
			return !slices.ContainsFunc(paths, func(path protocol.Path) bool { return strings.HasPrefix(name, string(path)) })
		})
		return files
	}
	call(i, server, protocol.CallStat, "Stat", func(request protocol.Stat) (info protocol.FileInfo, err error) {
		if len(below(request.Path)) == 0 {
			err = &protocol.Error{Fault: protocol.FaultNotFound, Message: "no such file"}
		}
		return info, err
	})
	protocol.HandleStream(server, protocol.CallExport, func(_ context.Context, paths []protocol.Path, stream *channel.Stream) error {
		var files map[string]string
		if err := i.step("Export", func() error { files = below(paths...); return nil }); err != nil {
			return err
		}
		return errors.Join(protocol.Send(stream, protocol.None{}), json.NewEncoder(stream).Encode(files))
	})
	protocol.HandleStream(server, protocol.CallImport, func(_ context.Context, none protocol.None, stream *channel.Stream) error {
		_ = protocol.Send(stream, none)
		export, err := io.ReadAll(stream)
		if err = errors.Join(err, i.step("Import", func() error { return json.Unmarshal(export, &i.state.files) })); err != nil {
			return err
		}
		return protocol.Send(stream, none)
	})
}
