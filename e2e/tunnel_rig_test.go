package e2e

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/splice"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// The ports of a tunnelBox, beside the app's.
const (
	// slowSumPort reads to the end, waits 2 s, and answers with the SHA-256.
	slowSumPort = 9000
	// chattyPort speaks first, and never stops.
	chattyPort = 9001
)

// tunnelBox asks for a sandbox with no open port, whose app listens on 127.0.0.1 alone.
func tunnelBox() api.CreateRequest {
	request := testbed.App()
	request.Ports, request.WaitPort = nil, testbed.AppPort
	request.Command = api.ShellCommand(`nc -ll -p 9000 -e sh -c 'sum=$(sha256sum); sleep 2; echo $sum' &
		nc -ll -p 9001 -e yes &
		exec app -listen 127.0.0.1:8080`)
	return request
}

// tunnelRig is a test's view of connections that lead into a sandbox.
type tunnelRig struct{ cliUser }

func sharedTunnels(t *testing.T) tunnelRig {
	t.Helper()
	t.Parallel()
	return tunnelRig{cliUser{testbed.Shared(t), t}}
}

func ownTunnels(t *testing.T, args ...string) tunnelRig {
	t.Helper()
	t.Parallel()
	return tunnelRig{cliUser{testbed.New(t, args...), t}}
}

// forward runs port-forward from free ports, and returns their addresses.
func (r tunnelRig) forward(ref string, ports ...int) (*liveCLI, []string) {
	r.t.Helper()
	args := []string{"port-forward", ref}
	for _, port := range ports {
		args = append(args, fmt.Sprintf("0:%d", port))
	}
	cli := startCLI(r.t, r.T, args...)
	cli.expect(fmt.Sprintf("to port %d of", ports[len(ports)-1]))
	return cli, regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(cli.text(), -1)
}

func (r tunnelRig) connect(address string) *net.TCPConn {
	r.t.Helper()
	conn, err := net.Dial("tcp", address)
	r.Check(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	r.Check(conn.SetDeadline(time.Now().Add(testbed.Limit)))
	return conn.(*net.TCPConn)
}

func (r tunnelRig) dial(client *api.Client, ref string, port uint16) *api.Tunnel {
	r.t.Helper()
	conn, err := client.Dial(r.t.Context(), ref, port)
	r.Check(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	r.Check(conn.SetDeadline(time.Now().Add(testbed.Limit)))
	return conn
}

// ask gets a path from the app on a connection, which stays open.
func (r tunnelRig) ask(conn io.ReadWriter, path string) string {
	r.t.Helper()
	_, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: app\r\n\r\n", path)
	r.Check(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	r.Check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	r.Check(err)
	return string(body)
}

// askOnce is ask on a connection of its own.
func (r tunnelRig) askOnce(address, path string) string {
	r.t.Helper()
	conn := r.connect(address)
	defer conn.Close()
	return r.ask(conn, path)
}

// wantLateReply sends 1 MiB to slowSumPort and closes its write side.
func (r tunnelRig) wantLateReply(conn splice.Conn) {
	r.t.Helper()
	sum := sha256.New()
	_, err := io.Copy(conn, io.TeeReader(seededBytes(api.MiB), sum))
	r.Check(errors.Join(err, conn.CloseWrite()))
	reply, err := io.ReadAll(conn)
	r.Check(err)
	wantText(r.t, string(reply), fmt.Sprintf("%x -\n", sum.Sum(nil)))
}

// wantReset reads a connection to its end, which must not look like a clean one.
func (r tunnelRig) wantReset(conn net.Conn) {
	r.t.Helper()
	if _, err := io.Copy(io.Discard, conn); !errors.Is(err, syscall.ECONNRESET) {
		r.t.Errorf("the connection ended with %v, and not with a reset", err)
	}
}

// wantRefused connects to a listener that must reset the connection, perhaps before Dial returns.
func (r tunnelRig) wantRefused(address string) {
	r.t.Helper()
	conn, err := net.Dial("tcp", address)
	if errors.Is(err, syscall.ECONNRESET) {
		return
	}
	r.Check(err)
	defer conn.Close()
	r.Check(conn.SetDeadline(time.Now().Add(testbed.Limit)))
	r.wantReset(conn)
}

func (r tunnelRig) wantCut(conn *api.Tunnel, reason string) {
	r.t.Helper()
	if _, err := io.Copy(io.Discard, conn); err == nil || !strings.Contains(err.Error(), reason) {
		r.t.Errorf("the tunnel ended with %v, want %q", err, reason)
	}
}

func (r tunnelRig) wantCode(code api.Code) func(*api.Tunnel, error) {
	return func(_ *api.Tunnel, err error) {
		r.t.Helper()
		if api.CodeOf(err) != code {
			r.t.Errorf("got %v, want %s", err, code)
		}
	}
}

func (r tunnelRig) wantStatus(ref string, status api.Status) {
	r.t.Helper()
	if got := r.Sandbox(ref).Status; got != status {
		r.t.Fatalf("the sandbox is %s, want %s", got, status)
	}
}

func (r tunnelRig) awaitInFlight(ref string, count int) {
	r.t.Helper()
	r.Eventually(fmt.Sprintf("%d connections are in flight", count), func() bool {
		stats, err := r.Client.Stats(r.t.Context(), ref)
		r.Check(err)
		return stats.InFlight == count
	})
}

// clientAt calls another address, or with another token.
func (r tunnelRig) clientAt(address, token string) *api.Client {
	r.t.Helper()
	client, err := api.NewClient(address, token)
	r.Check(err)
	r.t.Cleanup(client.Close)
	return client
}
