package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// wrkReport makes wrk print its requests, failures, microseconds, and 99th percentile.
const wrkReport = `done = function(s, latency)
	local e = s.errors
	io.stderr:write(s.requests, " ", e.connect + e.read + e.write + e.status + e.timeout, " ", s.duration, " ", latency:percentile(99))
end`

// peerProxy starts a baseline at an address, in front of a unix socket.
type peerProxy func(ctx context.Context, address, socket string) (*testbed.Proxy, error)

// Both keep a connection to the origin for each of the client's, and log nothing.
func caddyProxy(env ...string) peerProxy {
	return func(ctx context.Context, address, socket string) (*testbed.Proxy, error) {
		return startCaddy(ctx, address, "unix/"+socket, env...)
	}
}

func startCaddy(ctx context.Context, address, upstream string, env ...string) (*testbed.Proxy, error) {
	host, port, _ := strings.Cut(address, ":")
	return testbed.StartCaddy(ctx, address, fmt.Sprintf(`:%s {
		bind %s
		reverse_proxy %s {
			transport http {
				compression off
				keepalive_idle_conns_per_host 256
			}
		}
	}`, port, host, upstream), env...)
}

func nginxProxy(ctx context.Context, address, socket string) (*testbed.Proxy, error) {
	return testbed.StartNginx(ctx, address, fmt.Sprintf(`
		upstream origin { server unix:%s; keepalive 256; keepalive_requests 100000000; }
		server {
			listen %s reuseport; keepalive_requests 100000000;
			location / { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; }
		}`, socket, address))
}

// router has wrk send small GETs on 64 connections, to a private port with an idle TTL
// and with a session token, and through a peer to the same origin.
func router(peer peerProxy) setUp {
	return func(ctx context.Context, r *rig) (_, _ sample, err error) {
		dir, err := os.MkdirTemp(r.lab.dir, "router-")
		if err != nil {
			return nil, nil, err
		}
		origin, err := r.startHostOrigin(dir)
		if err != nil {
			return nil, nil, err
		}
		id, token, err := r.startStandIn(ctx, dir, origin)
		if err != nil {
			return nil, nil, err
		}
		address := testbed.FreeAddress()
		proxy, err := peer(ctx, address, origin.plain)
		if err != nil {
			return nil, nil, err
		}
		r.undo = append(r.undo, proxy.Close)

		wrk, err := wrkArgs(dir, id, token)
		ours, theirs := &load{wrk: wrk, address: r.Listen, pid: r.PID()}, &load{wrk: wrk, address: address, pid: proxy.PID()}
		r.amend = inRequests(ours, theirs)
		return ours.sample(ctx), theirs.sample(ctx), err
	}
}

func wrkArgs(dir, id, token string) ([]string, error) {
	script := filepath.Join(dir, "report.lua")
	return []string{"-t1", "-c64", "-d2s", "--timeout", "10s", "-s", script, "-H", "Host: 8080-" + id + ".localhost", "-H", "Rouse-Token: " + token},
		os.WriteFile(script, []byte(wrkReport), 0o600)
}

// inRequests turns the times of two loads into their rates.
func inRequests(ours, theirs *load) func(*result) {
	return func(result *result) {
		result.Unit = "req/s"
		result.Ours, result.Baseline = math.Round(1e9/result.Ours), math.Round(1e9/result.Baseline)
		result.OursP99, result.BaselineP99 = median(ours.p99s), median(theirs.p99s)
		result.Note = fmt.Sprintf("requests a second, and the p99 of their latency in ms; the proxy's CPU time for each is %.1f µs against %.1f",
			median(ours.cpus), median(theirs.cpus))
	}
}

// startStandIn runs package standin as the rig's roused, and returns its sandbox and a token.
func (r *rig) startStandIn(ctx context.Context, dir string, origin hostOrigin) (id, token string, err error) {
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "roused"), "github.com/rouse-vm/rouse/bench/standin")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if err := succeed(build); err != nil {
		return "", "", err
	}
	if r.Server, err = testbed.Start(ctx, testbed.Options{Bin: dir, Args: []string{"--no-egress"}, Env: []string{"ROUSE_BENCH_ORIGIN=" + origin.channel}}); err != nil {
		return "", "", err
	}
	r.undo = append(r.undo, r.Close, r.Stop)
	info, infoErr := r.Client.Info(ctx)
	r.runtime = info.Runtime
	op, err := r.Await(r.Client.Create(ctx, api.CreateRequest{Settings: api.Settings{
		Ports: []api.Port{{Port: 8080}}, IdleTTL: new(api.Duration(time.Hour)), Network: api.NetworkNone,
	}}, ""))
	if err := errors.Join(infoErr, err); err != nil {
		return "", "", err
	}
	session, err := r.Client.CreateToken(ctx, api.TokenRequest{Capabilities: []api.Capability{api.CapabilityPorts}, Sandbox: op.SandboxID})
	return op.SandboxID, session.Secret, err
}

// load is one side's runs of wrk.
type load struct {
	wrk     []string
	address string
	pid     int
	// For each run: the p99 of latency, and the proxy's CPU time for a thousand requests.
	p99s, cpus []time.Duration
}

func median(runs []time.Duration) float64 { return percentile(runs[warmUps:], 50) }

// sample returns the time for a million requests.
func (l *load) sample(ctx context.Context) sample {
	return func() (time.Duration, error) {
		time.Sleep(settle)
		before := cpuTime(l.pid)
		run := testbed.Capture(exec.CommandContext(ctx, "wrk", append(l.wrk, "http://"+l.address)...))
		var requests, failures, took, p99 time.Duration
		if _, err := fmt.Sscan(run.Stderr, &requests, &failures, &took, &p99); err != nil || failures > 0 || requests == 0 {
			return 0, fmt.Errorf("wrk: %s%s", run.Stdout, run.Stderr)
		}
		l.p99s, l.cpus = append(l.p99s, p99*time.Microsecond), append(l.cpus, (cpuTime(l.pid)-before)*1000/requests)
		return took * time.Microsecond * 1e6 / requests, nil
	}
}

// cpuTime is what the threads of a process and of its children have used.
func cpuTime(pid int) (sum time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		var ran time.Duration
		schedstat, _ := os.ReadFile(thread + "/schedstat")
		_, _ = fmt.Sscan(string(schedstat), &ran)
		sum += ran
		children, _ := os.ReadFile(thread + "/children")
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			sum += cpuTime(pid)
		}
	}
	return sum
}
