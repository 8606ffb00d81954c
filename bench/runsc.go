package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// plainRunsc runs a plain guest with runsc's own commands, at their quickest: it has no
// limits and no user namespace, its disk is a folder of the host, and it has no network
// to set up unless its row needs one. Then that is the host's own, unfiltered, or a veth.
type plainRunsc struct{ *plainGuest }

func newPlainRunsc(p *plainGuest) (plainRunsc, error) {
	bundle := keeper.Bundle(p.path("root"), p.image.plainPath, p.path("files"))
	// The folder keeps the options of its file system.
	bundle.Mounts[1].Options = nil
	if veth := p.workload.veth; veth != nil {
		bundle.Linux = &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: veth.Path()}}}
	}
	spec, err := json.Marshal(bundle)
	if err != nil {
		return plainRunsc{}, err
	}
	for _, dir := range []string{"files", "root/base", "root/disk", "root/sandbox"} {
		err = errors.Join(err, os.MkdirAll(p.path(dir), 0o755))
	}
	agent, agentErr := testbed.Agent()
	program, readErr := os.ReadFile(agent)
	return plainRunsc{p}, errors.Join(err, agentErr, readErr,
		os.WriteFile(p.path("files/"+protocol.GVisorBarrier), nil, 0o600),
		os.WriteFile(p.path("root")+protocol.GVisorAgent, program, 0o755), os.WriteFile(p.path("config.json"), spec, 0o600))
}

func (p plainRunsc) command(ctx context.Context, args ...string) *exec.Cmd {
	network := "--network=none"
	if p.netdev != "" {
		network = "--network=host"
	} else if p.workload.veth != nil {
		network = "--network=sandbox"
	}
	cmd := exec.CommandContext(ctx, assets.Runsc(), "--root="+p.path("runsc"), network, "--ignore-cgroups", "--host-settings=ignore",
		"--gofer-network-namespace=host", "--overlay2=none", "--file-access-mounts=exclusive", "--in-sandbox-cgroup=v2",
		"--restore-spec-validation=ignore")
	cmd.Args, cmd.Dir = append(append(cmd.Args, args...), filepath.Base(p.dir)), p.dir
	return cmd
}

// start returns as soon as runsc does run. It stays in the foreground, so the guest ends with it.
func (p plainRunsc) start(ctx context.Context, args ...string) error {
	cmd := p.command(ctx, args...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	err := errors.Join(inErr, outErr, cmd.Start())
	if err == nil {
		p.connect(cmd, stdio{out, in})
	}
	return err
}

type stdio struct {
	io.ReadCloser
	in io.WriteCloser
}

func (s stdio) Write(b []byte) (int, error) { return s.in.Write(b) }
func (s stdio) Close() error                { return errors.Join(s.in.Close(), s.ReadCloser.Close()) }

func (p plainRunsc) powerOn(ctx context.Context) error { return p.start(ctx, "run") }

func (p plainRunsc) restore(ctx context.Context) error {
	return p.start(ctx, "restore", "--background", "--image-path="+p.path("saved"))
}

func (p plainRunsc) write(ctx context.Context) error {
	if err := succeed(p.command(ctx, "checkpoint", "--leave-running", "--compression=none", "--image-path="+p.path("saved"))); err != nil {
		return err
	}
	files, err := filepath.Glob(p.path("saved/*"))
	for _, file := range files {
		err = errors.Join(err, durable.SyncDir(file))
	}
	return err
}

func (p plainRunsc) release() {
	if err := succeed(p.command(context.Background(), "delete", "--force")); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

// useNetwork has nothing to set up, since the guest shares the host's.
func (plainRunsc) useNetwork(context.Context) (host string, err error) { return "127.0.0.1", nil }
