//go:build full

package e2e

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

func TestGrpcurlWakesASandboxAndGetsItsStatus(t *testing.T) {
	t.Parallel()
	needs.Programs(t, "grpcurl")
	plain := directEntrance(t)
	module, _ := exampleCaddy(t, plain.T)
	for name, e := range map[string]entrance{"plain": plain, "module": module, "HTTPS": internalEntrance(t, "box.test")} {
		t.Run(name, func(t *testing.T) {
			e := e.in(t)
			box, security := e.Create(e.Streams()), "-plaintext"
			if e.rootFile != "" {
				e.awaitWildcard()
				security = "-cacert=" + e.rootFile
			}
			grpcurl := func(method, messages string) testbed.Result {
				e.Park(box.ID)
				return testbed.Capture(exec.CommandContext(t.Context(), "grpcurl", security, "-authority", e.host(box.ID, testbed.GRPCPort),
					"-connect-timeout", "60", "-d", messages, e.address, "grpc.testing.TestService/"+method))
			}
			if got := grpcurl("UnaryCall", `{"payload": {"body": "b25l"}}`); got.Code != 0 || !strings.Contains(got.Stdout, "b25l") {
				t.Errorf("a unary call gave %+v", got)
			}
			got := grpcurl("FullDuplexCall", `{"payload": {"body": "b25l"}} {"payload": {"body": "dHdv"}} {"response_status": {"code": 5, "message": "gone"}}`)
			if !strings.Contains(got.Stdout, "b25l") || !strings.Contains(got.Stdout, "dHdv") || !strings.Contains(got.Stderr, "NotFound") || !strings.Contains(got.Stderr, "gone") {
				t.Errorf("a two-way call gave %+v", got)
			}
		})
	}
}

func TestLargeBodiesFlowBothWaysAtOnce(t *testing.T) {
	t.Parallel()
	secure := internalEntrance(t, "box.test")
	box := secure.Create(testbed.App())
	secure.awaitWildcard()
	for version, size := range map[int]int64{1: 160 << 20, 2: 32 << 20, 3: 32 << 20} {
		secure.checkDuplex(box.ID, version, size)
	}
	module, _ := exampleCaddy(t, testbed.Shared(t))
	module.checkDuplex(module.Create(testbed.App()).ID, 1, 32<<20)
}

func TestSilentClientsAreCutOff(t *testing.T) {
	t.Parallel()
	e := directEntrance(t)
	post := "POST / HTTP/1.1\nHost: " + e.host(e.Create(testbed.App()).ID, testbed.AppPort) + "\n"
	mute, halfHead, halfBody := e.write(""), e.write(post+"Half: a hea"), e.write(post+"Content-Length: 10\n\nhalf")
	for _, conn := range []io.Reader{mute, halfHead, halfBody} {
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("a client with no whole request is still connected")
		}
	}
}
