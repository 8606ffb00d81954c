package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// keepRunning starts a program that ends with the rig.
func (r *rig) keepRunning(cmd *exec.Cmd) error {
	// No Pdeathsig: the thread that starts it may later enter a namespace, and end.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.undo = append(r.undo, func() error {
		defer func() { _ = cmd.Wait() }()
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	})
	return nil
}

// startPeer runs a program in dir, with files there, and waits until it listens. Its log is discarded.
func (r *rig) startPeer(ctx context.Context, dir string, at netip.AddrPort, files map[string]string, program string, args ...string) error {
	path, err := assets.Program(program)
	if err != nil {
		return fmt.Errorf("%s is missing; `make bench` provides it", program)
	}
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.Command(path, args...)
	cmd.Dir = dir
	if err := errors.Join(err, r.keepRunning(cmd)); err != nil {
		return err
	}
	if err := testbed.Poll(ctx, func() (bool, error) {
		conn, err := net.Dial("tcp", at.String())
		return err == nil && conn.Close() == nil, nil
	}); err != nil {
		return fmt.Errorf("%s did not listen on %s: %w", cmd, at, err)
	}
	return nil
}

var (
	tapResolver = netip.AddrPortFrom(tapGateway, 53)
	tapProxy    = netip.AddrPortFrom(tapGateway, 4750)
)

func (r *rig) startDnsmasq(ctx context.Context, dir string, upstream netip.Addr) error {
	return r.startPeer(ctx, dir, tapResolver, nil, "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
		"--bind-interfaces", "--listen-address="+tapGateway.String(), "--server="+upstream.String(), "--log-facility=-")
}

// proxyPeer starts a proxy at tapProxy that allows only the origin, and has
// dnsmasq as its resolver. It reports whether clients must first send CONNECT.
type proxyPeer func(ctx context.Context, r *rig, dir string) (connect bool, err error)

func smokescreen(ctx context.Context, r *rig, dir string) (bool, error) {
	return true, r.startPeer(ctx, dir, tapProxy, map[string]string{
		"config.yaml": fmt.Sprintf("ip: %s\nport: %d\nallow_missing_role: true\nacl_file: acl.yaml\nnetwork: ip4\nresolver_addresses: [%q]\n",
			tapProxy.Addr(), tapProxy.Port(), tapResolver),
		"acl.yaml": "version: v1\nservices: []\ndefault: {name: default, project: bench, action: enforce, allowed_domains: [" + originName + "]}\n",
	}, "smokescreen", "--config-file", "config.yaml")
}

// nginxPreread checks the name, and not the address that it resolves to.
func nginxPreread(ctx context.Context, r *rig, dir string) (bool, error) {
	root := filepath.Join(assets.Dir(), "nginx-stream")
	config := fmt.Sprintf(`load_module %q;
daemon off; user root; worker_processes auto; pid nginx.pid;
events { worker_connections 4096; }
stream {
	resolver %s ipv6=off;
	map $ssl_preread_server_name $origin { %[3]s %[3]s:443; }
	server { listen %s reuseport; ssl_preread on; proxy_pass $origin; }
}`, filepath.Join(root, "usr/lib/nginx/modules/ngx_stream_module.so"), tapResolver, originName, tapProxy)
	return false, r.startPeer(ctx, dir, tapProxy, map[string]string{"nginx.conf": config},
		filepath.Join(root, "usr/sbin/nginx"), "-p", dir, "-c", "nginx.conf", "-e", "stderr")
}
