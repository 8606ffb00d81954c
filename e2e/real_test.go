//go:build full

package e2e

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/debian"
)

// pullDebian imports the Debian image as "debian", from a registry that wants a login.
func pullDebian(t *testing.T, s *testbed.T) {
	t.Helper()
	image, err := debian.Image(t.Context())
	s.Check(err)
	registry := it.NewRegistry(t, "sesame")
	reference := registry.Push(t, "debian:test", image)
	if got := testbed.Capture(importCommand(t, s, registry.DockerConfig("sesame"), "debian", reference)); got.Code != 0 {
		t.Fatalf("the import gave %+v", got)
	}
}

func debianSandbox(command ...string) api.CreateRequest {
	return api.CreateRequest{Settings: api.Settings{Image: "debian", Command: command, Memory: 256 * api.MiB}}
}

func TestDebiansWebServersParkAndWakeOnARequest(t *testing.T) {
	server := testbed.New(t)
	pullDebian(t, server)
	for _, web := range []struct {
		banner  string
		port    uint16
		command []string
	}{
		{"nginx", 80, []string{"nginx", "-g", "daemon off;"}},
		{"SimpleHTTP", 8000, []string{"python3", "-m", "http.server", "--directory", "/var/www/html"}},
	} {
		t.Run(web.banner, func(t *testing.T) {
			s, request := server.For(t), debianSandbox(web.command...)
			request.Ports, request.WaitPort = []api.Port{{Port: web.port, Public: true}}, web.port
			sb := s.Create(request).ID
			get := func(path, want string, depth api.Depth) {
				t.Helper()
				request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL(sb, web.port)+path, nil)
				s.Check(err)
				got := s.Send(request)
				if got.Status != http.StatusOK || !strings.Contains(got.Body, want) ||
					got.Header.Get("Rouse-Wake") != string(depth) || !strings.Contains(strings.Join(got.Header["Server"], " "), web.banner) {
					t.Fatalf("%s gave %d %v %.200q, want it after the wake %q", path, got.Status, got.Header, got.Body, depth)
				}
			}
			// A process is known by its ID and the tick at which it started.
			processes := func() string {
				return s.Run("exec", sb, "--", "sh", "-c", `grep -hF "(`+web.command[0]+`)" /proc/[0-9]*/stat | cut -d' ' -f1,22`)
			}

			get("/index.nginx-debian.html", "Welcome to nginx!", "")
			page := strings.Repeat(rand.Text(), 40_000)
			s.Run("cp", it.Save(t, "page.txt", []byte(page)), sb+":/var/www/html/")
			before := processes()

			s.Park(sb)
			get("/page.txt", page, api.DepthWarm)

			// A restart parks, and empties the warm cache.
			s.Check(s.Restart(t.Context()))
			get("/page.txt", page, api.DepthMemory)

			s.Run("set", sb, "--idle-ttl", time.Second.String())
			s.AwaitStatus(sb, api.StatusParked)
			s.Run("set", sb, "--idle-ttl", "none")
			get("/page.txt", page, api.DepthWarm)
			if after := processes(); before == "" || after != before {
				t.Errorf("its processes were %q, and are %q", before, after)
			}

			s.ParkCold(sb)
			get("/page.txt", page, api.DepthCold)
		})
	}
}
