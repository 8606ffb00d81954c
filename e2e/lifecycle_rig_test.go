package e2e

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// lifeRig takes sandboxes through their lives, and looks at what that leaves on the host.
type lifeRig struct{ cliUser }

// sharedLife runs a test on the shared server, beside others.
func sharedLife(t *testing.T) lifeRig {
	t.Helper()
	t.Parallel()
	return lifeRig{cliUser{testbed.Shared(t), t}}
}

// ownLife gives a test a server of its own.
func ownLife(t *testing.T, args ...string) lifeRig {
	t.Helper()
	t.Parallel()
	return lifeRig{cliUser{testbed.New(t, args...), t}}
}

// step runs a subtest on the same server.
func (l lifeRig) step(name string, test func(lifeRig)) {
	l.t.Helper()
	if !l.t.Run(name, func(t *testing.T) { test(lifeRig{cliUser{l.For(t), t}}) }) {
		l.t.FailNow()
	}
}

// app creates a sandbox of the test app with these settings besides, and waits until it listens.
func (l lifeRig) app(settings api.Settings) api.Sandbox {
	l.t.Helper()
	request := testbed.App()
	settings.Image, settings.Command, settings.Memory, settings.Ports = request.Image, request.Command, request.Memory, request.Ports
	request.Settings, request.WaitPort = settings, testbed.AppPort
	return l.Create(request)
}

func (l lifeRig) want(what, got, want string) {
	l.t.Helper()
	if got != want {
		l.t.Errorf("%s is %q, want %q", what, got, want)
	}
}

// answers checks the app's answer, and the wake that it took: any, if that is nil.
func (l lifeRig) answers(ref, path, body string, depths ...api.Depth) {
	l.t.Helper()
	reply := l.Get(ref, path)
	if depth := api.Depth(reply.Header.Get("Rouse-Wake")); reply.Body != body || len(depths) > 0 && !slices.Contains(depths, depth) {
		l.t.Errorf("%s of %s gave %q after the wake %q, want %q after %q", path, ref, reply.Body, depth, body, depths)
	}
}

func (l lifeRig) refuses(ref string, code api.Code, detail string) {
	l.t.Helper()
	wantRouterProblem(l.t, l.Send(l.Request(http.MethodGet, ref, "/", nil)), code.HTTPStatus(), code, detail)
}

func (l lifeRig) sh(ref, script string) string {
	l.t.Helper()
	return strings.TrimSpace(runScript(l.T, ref, script))
}

func (l lifeRig) fork(ref string, count int) (children []api.Sandbox) {
	l.t.Helper()
	for _, child := range l.Done(l.Client.Fork(l.t.Context(), ref, api.ForkRequest{Count: count}, "")).Children {
		if child.Error != nil {
			l.t.Fatalf("a child failed: %v", child.Error)
		}
		l.RemoveLater(child.SandboxID)
		children = append(children, l.Sandbox(child.SandboxID))
	}
	return children
}

func (l lifeRig) snapshot(ref, name string, withMemory bool) api.Snapshot {
	l.t.Helper()
	op := l.Done(l.Client.Snapshot(l.t.Context(), ref, api.SnapshotRequest{Name: name, WithMemory: withMemory}, ""))
	snapshot, err := l.Client.GetSnapshot(l.t.Context(), op.SnapshotID)
	l.Check(err)
	return snapshot
}

func (l lifeRig) snapshots(ref string) []api.Snapshot {
	l.t.Helper()
	all, err := l.Client.Snapshots(l.t.Context(), ref)
	l.Check(err)
	return all
}

func (l lifeRig) restore(snapshot api.Snapshot, request api.RestoreRequest) api.Sandbox {
	l.t.Helper()
	op := l.Done(l.Client.Restore(l.t.Context(), snapshot.ID, request, ""))
	l.RemoveLater(op.SandboxID)
	return l.Sandbox(op.SandboxID)
}

func (l lifeRig) remove(ref string) api.Operation {
	l.t.Helper()
	return l.Done(l.Client.Remove(l.t.Context(), ref, ""))
}

func (l lifeRig) update(ref string, request api.UpdateRequest) api.Sandbox {
	l.t.Helper()
	box, err := l.Client.Update(l.t.Context(), ref, request)
	l.Check(err)
	return box
}

func (l lifeRig) events(id string, kind api.EventKind) (found []api.Event) {
	l.t.Helper()
	for event, err := range l.Client.AllEvents(l.t.Context(), api.EventFilter{Sandbox: id}) {
		if l.Check(err); event.Kind == kind {
			found = append(found, event)
		}
	}
	return found
}

// story is the statuses that a sandbox has had.
func (l lifeRig) story(id string) string {
	l.t.Helper()
	var statuses []string
	for _, event := range l.events(id, api.EventStatus) {
		statuses = append(statuses, string(event.Status))
	}
	return strings.Join(statuses, " ")
}

func (l lifeRig) wantReserved(memory api.Size) {
	l.t.Helper()
	info, err := l.Client.Info(l.t.Context())
	l.Check(err)
	l.want("the reserved memory", info.Reserved.Memory.String(), memory.String())
}

// stateDir is where the disk and memory image of a sandbox or a snapshot are.
func (l lifeRig) stateDir(id string) string { return filepath.Join(l.Data, "sandboxes", "states", id) }

func (l lifeRig) disk(id string) string {
	return filepath.Join(l.stateDir(id), testbed.Runtime()+".disk")
}

func (l lifeRig) wantNoFiles(ids ...string) {
	l.t.Helper()
	for _, id := range ids {
		if _, err := os.Stat(l.stateDir(id)); !errors.Is(err, fs.ErrNotExist) {
			l.t.Errorf("%s has left files: %v", id, err)
		}
	}
}

// killVMM kills the VMM that has a sandbox's files open.
func (l lifeRig) killVMM(id string) {
	l.t.Helper()
	for _, pid := range l.VMMs() {
		links, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/fd/*")
		if slices.ContainsFunc(links, func(link string) bool {
			path, _ := os.Readlink(link)
			return strings.Contains(path, "/states/"+id+"/")
		}) {
			l.Check(syscall.Kill(pid, syscall.SIGKILL))
			l.Eventually("the VMM has gone", func() bool { return !slices.Contains(l.VMMs(), pid) })
			return
		}
	}
	l.t.Fatalf("%s has no VMM", id)
}

// filesWith lists the files below a path that hold a text. It skips their holes.
func (l lifeRig) filesWith(text, root string) (found []string) {
	l.t.Helper()
	l.Check(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		for end := int64(0); ; {
			start, err := file.Seek(end, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return nil
			}
			l.Check(err)
			end, err = file.Seek(start, unix.SEEK_HOLE)
			l.Check(err)
			data, err := io.ReadAll(io.NewSectionReader(file, start, end-start))
			if bytes.Contains(data, []byte(text)) {
				found = append(found, path)
				return nil
			}
			l.Check(err)
		}
	}))
	return found
}

func shellHook(script string) *api.Hook { return &api.Hook{Command: []string{"sh", "-c", script}} }
