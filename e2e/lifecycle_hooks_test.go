package e2e

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestHooksRunAtTheirPointsAndRequestsWaitForThem(t *testing.T) {
	l := sharedLife(t)
	// The log is served, so a request sees whether the hook before it had ended.
	note := func(point string) *api.Hook { return shellHook("sleep 0.3; echo -n ' " + point + "' >> /root/log") }
	request := testbed.App()
	request.Command = []string{"httpd", "-f", "-p", "8080", "-h", "/root"}
	request.Hooks = api.Hooks{OnBoot: note("boot"), OnWake: note("wake"), BeforePark: note("park"), OnFork: shellHook(`sleep 0.3; echo -n " $(hostname)" >> /root/log`)}
	id := l.Create(request).ID
	l.answers(id, "/log", " boot")
	l.Park(id)
	l.answers(id, "/log", " boot park wake")

	op, err := l.Client.Fork(t.Context(), id, api.ForkRequest{}, "")
	l.Check(err)
	child := op.Children[0].SandboxID
	l.RemoveLater(child)
	l.answers(child, "/log", " boot park wake "+child)
	l.Done(op, nil)
	snapshot := l.snapshot(id, "hooked", true)
	resumed := l.restore(snapshot, api.RestoreRequest{WithMemory: true}).ID
	l.answers(resumed, "/log", " boot park wake "+resumed)
	l.answers(l.restore(snapshot, api.RestoreRequest{}).ID, "/log", " boot park wake boot")

	l.ParkCold(id)
	l.answers(id, "/log", " boot park wake park boot wake", api.DepthCold)
	if failures := l.events(id, api.EventHookFailed); len(failures) > 0 {
		t.Errorf("got %+v", failures)
	}
}

func TestAHookThatFailsOrHangsIsAnEventAndStopsNothing(t *testing.T) {
	l := sharedLife(t)
	hangs := shellHook("echo waiting; sleep 4321 & sleep 4321")
	hangs.Timeout = api.Duration(5 * time.Second)
	id := l.app(api.Settings{Hooks: api.Hooks{
		OnBoot: shellHook("seq 20000; echo no database >&2; exit 3"), BeforePark: hangs,
		OnWake: &api.Hook{Command: []string{"/no/such/program"}}, OnFork: shellHook("sleep 1234 & echo started"),
	}}).ID
	l.Park(id)
	l.answers(id, "/count", "1")
	failures := l.events(id, api.EventHookFailed)
	if len(failures) != 3 {
		t.Fatalf("got %+v", failures)
	}
	for i, want := range [][2]string{
		{"on_boot hook exited with 3", "no database"}, {"before_park hook failed: it did not end within 5s", "waiting"}, {"on_wake hook", "/no/such/program"},
	} {
		if got := failures[i]; !strings.Contains(got.Message, want[0]) || !strings.Contains(got.Message+got.Output, want[1]) || len(got.Output) > 16<<10 {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
	l.Eventually("the hook that hung was killed", func() bool { return !strings.Contains(l.sh(id, "ps"), "sleep 4321") })

	// What a hook that has ended left in the background is neither waited for nor killed.
	child := l.fork(id, 1)[0].ID
	if failures, running := l.events(child, api.EventHookFailed), l.sh(child, "ps"); len(failures) > 0 || !strings.Contains(running, "sleep 1234") {
		t.Errorf("got %+v, and these run:\n%s", failures, running)
	}
}

func TestASecretIsOnlyEverInTheGuestsMemory(t *testing.T) {
	l := sharedLife(t)
	name, first, second := "LIFE_"+rand.Text(), rand.Text(), rand.Text()
	put := func(value string, redeliver bool) api.SecretChange {
		change, err := l.Client.PutSecret(t.Context(), name, api.SecretRequest{Value: value, Redeliver: redeliver})
		l.Check(err)
		return change
	}
	put(first, false)
	t.Cleanup(func() { _ = l.Client.RemoveSecret(context.Background(), name) })
	id := l.app(api.Settings{Secrets: []string{name}, Hooks: api.Hooks{OnBoot: shellHook("echo key=$" + name + "; false")}}).ID
	has := func(ref, value string) {
		t.Helper()
		l.want("the secret", l.sh(ref, "echo $"+name+" $(cat /run/secrets/"+name+") $(stat -fc %T /run/secrets); sync"), value+" "+value+" tmpfs")
	}
	nowhere := func(value string, paths ...string) {
		t.Helper()
		for _, path := range paths {
			if found := l.filesWith(value, path); len(found) > 0 {
				t.Errorf("a secret is in %s", found)
			}
		}
	}
	has(id, first)
	l.want("the hook's output", l.events(id, api.EventHookFailed)[0].Output, "key=[secret]\n")
	l.fails(api.CodeHoldsSecrets, "forked", "fork "+id)
	l.fails(api.CodeHoldsSecrets, "with memory", "snapshot create "+id+" all --with-memory")
	l.fails(api.CodeInUse, id, "secret remove "+name)
	snapshot := l.snapshot(id, "disk", false)
	for _, pid := range append(l.VMMs(), l.PID()) {
		for _, file := range []string{"cmdline", "environ"} {
			if text, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), file)); strings.Contains(string(text), first) {
				t.Errorf("a secret is in the %s of process %d", file, pid)
			}
		}
	}

	l.Park(id)
	nowhere(first, l.disk(id), l.stateDir(snapshot.ID), filepath.Join(l.Data, "controller", "rouse.db"), filepath.Join(l.Root, "roused.log"))
	images := l.filesWith(first, l.stateDir(id))
	for _, path := range images {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("others can read %s: %v", path, err)
		}
	}
	if len(images) == 0 {
		t.Error("the search does not find the secret in the memory image")
	}

	l.want("what the same value makes stale", strings.Join(put(first, false).Stale, " "), "")
	l.want("what a new one makes stale", strings.Join(put(second, false).Stale, " "), id)
	l.refuses(id, api.CodeSecretsStale, "--redeliver-secrets")
	wantExit(t, l.T, 125, "secretsStale", "exec", id, "--", "true")
	l.want("its story", l.story(id), "CREATING RUNNING PARKING PARKED")
	l.Done(put(second, true).Operations[0], nil)
	nowhere(first, l.stateDir(id))
	l.answers(id, "/", "app", api.DepthCold)
	has(id, second)
	has(l.restore(snapshot, api.RestoreRequest{}).ID, second)

	// The image that a guest was woken from must not outlast that guest.
	l.Park(id)
	l.answers(id, "/", "app")
	l.killVMM(id)
	l.AwaitStatus(id, api.StatusFailed)
	nowhere(second, l.stateDir(id))
	l.answers(id, "/", "app", api.DepthCold)

	if box := l.update(id, api.UpdateRequest{Secrets: &[]string{}}); !box.SecretsStale {
		t.Errorf("without the secret it is %+v", box)
	}
	l.answers(id, "/count", "1", "")
	l.sees("booted cold", "wake --redeliver-secrets "+id)
	l.want("the secret in a fork", l.sh(l.fork(id, 1)[0].ID, "echo $"+name+"; ls /run/secrets 2>/dev/null || true"), "")
}
