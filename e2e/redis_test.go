package e2e

import (
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

const ownRedisPassword = "a-test-password"

// startOwnRedis runs an empty Redis, and returns a function that kills it.
func startOwnRedis(t *testing.T, address string) (kill func()) {
	t.Helper()
	host, port, _ := net.SplitHostPort(address)
	cmd := exec.Command(assets.Redis, "--bind", host, "--port", port, "--requirepass", ownRedisPassword, "--save", "")
	cmd.Dir = t.TempDir()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = sync.OnceFunc(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	t.Cleanup(kill)
	return kill
}

func awaitRedis(t *testing.T, s *testbed.T, up bool) {
	t.Helper()
	s.Eventually("roused sees the change in Redis", func() bool {
		info, err := s.Client.Info(t.Context())
		s.Check(err)
		return info.RedisUp == up
	})
}

func TestIdleParkingOutlivesTheLossOfRedis(t *testing.T) {
	needs.Setup(t)
	address := testbed.FreeAddress()
	killRedis := startOwnRedis(t, address)
	s := testbed.New(t, "--redis", "redis://:"+ownRedisPassword+"@"+address+"/1")
	awaitRedis(t, s, true)
	if pids := s.Redis(); len(pids) > 0 {
		t.Errorf("it runs a private Redis too: %v", pids)
	}
	request := testbed.App()
	request.IdleTTL = new(api.Duration(time.Hour))
	idle, busy, unvisited := s.Create(request).ID, s.Create(request).ID, s.Create(request).ID
	s.Get(idle, "/")

	killRedis()
	awaitRedis(t, s, false)
	work, err := s.HTTP.Do(s.Request(http.MethodGet, busy, "/ticks?n=1&every=1h", nil))
	s.Check(err)
	defer work.Body.Close()
	for _, id := range []string{idle, busy, unvisited} {
		_, err := s.Client.Update(t.Context(), id, api.UpdateRequest{IdleTTL: new(api.Duration(time.Second))})
		s.Check(err)
	}
	s.Park(idle)
	if got := s.Get(idle, "/"); got.Header["Rouse-Wake"] == nil {
		t.Errorf("without Redis, a parked sandbox gave %+v", got)
	}
	expiring := testbed.App()
	expiring.TTL = new(api.Duration(2 * time.Second))
	// Its TTL is also the time that the others have to park in, if they wrongly can.
	op, err := s.Client.Create(t.Context(), expiring, "")
	s.Check(err)
	s.AwaitStatus(op.SandboxID, api.StatusTerminated)
	if status := s.Sandbox(unvisited).Status; status != api.StatusRunning {
		t.Errorf("without Redis, an idle sandbox became %s", status)
	}

	startOwnRedis(t, address)
	s.AwaitStatus(idle, api.StatusParked)
	s.AwaitStatus(unvisited, api.StatusParked)
	if n := countEntries(t, s, busy, api.StatusParking); n != 0 {
		t.Errorf("the busy sandbox began to park %d times", n)
	}
	s.Check(work.Body.Close())
	s.AwaitStatus(busy, api.StatusParked)
	if strings.Contains(s.Log(), ownRedisPassword) {
		t.Error("the log has the password")
	}
}
