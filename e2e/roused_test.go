package e2e

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

func TestRousedRefusesABadStartAndLeavesNothing(t *testing.T) {
	s := testbed.Shared(t)
	data := filepath.Join(t.TempDir(), "data")
	for _, c := range []struct{ flag, value, want string }{
		{"--listen", s.Listen, "--listen: " + s.Listen + " is already in use"},
		{"--api", s.Listen, "--api: " + s.Listen + " is already in use"},
		{"--listen", "8080", "--listen: must be HOST:PORT"},
		{"--data", s.Data, "another roused is using"},
		{"--domain", "*.example.com", "--domain: "},
		{"--public-url", "example.com", "--public-url: must be http://"},
		{"--redis", "127.0.0.1:1", "--redis: must be like redis://"},
		{"--runtime", "docker", "--runtime: must be auto, microvm or gvisor"},
		{"--accelerator", "hvf", "--accelerator: must be auto, kvm or emulated"},
		{"--warm-cache", "lots", "--warm-cache"},
		{"--capacity-cpus", "0", "--capacity-cpus: must be from 1"},
		{"--capacity-memory", "1MiB", "--capacity-memory: must be at least 64"},
		{"--port-wait", "1d", "--port-wait: must be"},
		{"--kernel", filepath.Join(data, "missing"), "--kernel: "},
	} {
		got := testbed.Capture(s.Program(t.Context(), "roused", "--data", data, "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", c.flag, c.value))
		if got.Code != 1 || !strings.Contains(got.Stderr, c.want) {
			t.Errorf("%s %s gave %+v, want %q", c.flag, c.value, got, c.want)
		}
		if _, err := os.Stat(data); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s %s left a data folder", c.flag, c.value)
		}
	}
	if got := testbed.Capture(s.Program(t.Context(), "roused", "--version")); got.Code != 0 || !strings.HasPrefix(got.Stdout, "roused version ") {
		t.Errorf("--version gave %+v", got)
	}
	if !regexp.MustCompile(`roused is ready.* accelerator=(kvm|emulated|native) why="?\w`).MatchString(s.Log()) {
		t.Error("the log does not say how guests run")
	}
}

// asOrdinaryUser gives, to tests that run as root, another user and copies of what it needs.
func asOrdinaryUser(t *testing.T) testbed.Options {
	t.Helper()
	needs.Setup(t)
	if os.Getuid() != 0 {
		return testbed.Options{}
	}
	bin, err := testbed.Bin()
	dir := t.TempDir()
	for _, args := range [][]string{
		{"cp", "-RL", bin, dir + "/bin"}, {"mkdir", dir + "/cache"}, {"cp", "-R", assets.Kernel(), assets.BusyBox(), dir + "/cache"},
		{"chmod", "-R", "a+rX", filepath.Dir(dir)},
	} {
		err = errors.Join(err, exec.Command(args[0], args[1:]...).Run())
	}
	if err != nil {
		t.Fatal(err)
	}
	// Only a microVM needs no root.
	return testbed.Options{Args: []string{"--runtime", "microvm"}, Bin: dir + "/bin", Env: []string{"ROUSE_CACHE=" + dir + "/cache"}, User: &syscall.Credential{Uid: 54321, Gid: 54321}}
}

func TestAnOrdinaryUserRunsEverythingThroughACrashAndAStop(t *testing.T) {
	s := testbed.NewWith(t, asOrdinaryUser(t))
	// With no ROUSE_API or ROUSE_TOKEN: it has to find the server.
	rouse := func(args ...string) string {
		t.Helper()
		got := testbed.Capture(s.Program(t.Context(), "rouse", args...))
		if got.Code != 0 {
			t.Fatalf("rouse %q gave %+v", args, got)
		}
		return got.Stdout
	}
	count := func(want string, depth api.Depth) {
		t.Helper()
		if got := s.Get("mine", "/count"); got.Body != want || got.Header.Get("Rouse-Wake") != string(depth) {
			t.Fatalf("got %+v, want %s after the wake %q", got, want, depth)
		}
	}
	s.NeedApp()
	rouse("new", "--name", "mine", "--image", testbed.AppImage, "--memory", "128MiB", "--port", "8080")
	count("1", "")
	rouse("park", "mine")
	count("2", api.DepthWarm)
	if got := rouse("exec", "mine", "--", "echo", "inside"); got != "inside\n" {
		t.Errorf("exec gave %q", got)
	}
	for path, mode := range map[string]fs.FileMode{s.Data: 0o700, s.Data + "/admin.token": 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != mode || info.Sys().(*syscall.Stat_t).Uid == 0 {
			t.Errorf("%s: %+v, %v", path, info, err)
		}
	}

	oldRedis := s.Redis()
	s.Kill()
	s.Check(s.Restart(t.Context()))
	count("3", "")
	s.Eventually("one new Redis has replaced the old", func() bool {
		now := s.Redis()
		return len(now) == 1 && len(oldRedis) == 1 && !slices.Equal(now, oldRedis)
	})

	draining, err := s.HTTP.Do(withRouseToken(s, s.Request(http.MethodGet, "mine", "/ticks?n=1&every=1s", nil)))
	s.Check(err)
	defer draining.Body.Close()
	s.Check(s.Stop())
	if text, err := io.ReadAll(draining.Body); err != nil || string(text) != "data: 0\n\n" {
		t.Errorf("a request in flight at the stop got %q, %v", text, err)
	}
	if vmms, redis := s.VMMs(), s.Redis(); len(vmms)+len(redis) > 0 {
		t.Errorf("it left the VMMs %v and the Redis %v", vmms, redis)
	}
	s.Check(s.Restart(t.Context()))
	count("4", api.DepthMemory)
}

func withRouseToken(s *testbed.T, request *http.Request) *http.Request {
	request.Header.Set("Rouse-Token", s.Token)
	return request
}

func TestTheExampleCaddyfileServesASandboxBesideASite(t *testing.T) {
	example, err := filepath.Abs("../Caddyfile.example")
	if err != nil {
		t.Fatal(err)
	}
	address := testbed.FreeAddress()
	_, port, _ := net.SplitHostPort(address)
	s := testbed.NewWith(t, testbed.Options{Args: []string{"--caddyfile", example}, Env: []string{"PORT=" + port}, Listen: address})
	box := s.Create(testbed.App())
	s.Get(box.ID, "/count")
	s.Park(box.ID)
	get := func(url string) testbed.Reply {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		s.Check(err)
		request.Header.Set("Api_Key", "kept")
		return s.Send(request)
	}

	url := box.Ports[0].URL
	if got := get(url + "/count"); url != s.URL(box.ID, testbed.AppPort) || got.Body != "2" || got.Header["Rouse-Wake"] == nil {
		t.Errorf("%s gave %+v", url, got)
	}
	if got := get(url + "/echo"); !strings.Contains(got.Body, "kept") {
		t.Errorf("the app got %s", got.Body)
	}
	if got := get("http://localhost:" + port); !strings.Contains(got.Body, "served by Caddy") {
		t.Errorf("the other site gave %+v", got)
	}
	if got := get("http://unknown.test:" + port); got.Status != http.StatusNotFound {
		t.Errorf("a host with no site gave %+v", got)
	}
}
