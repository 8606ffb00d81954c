package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/rouse-vm/rouse/api"
)

const sshPort = 22

// sshd is a guest that runs OpenSSH's server. PAM would only slow its logins.
var sshd = workload{debian: true, command: []string{"sh", "-c", "mkdir -p /run/sshd && exec /usr/sbin/sshd -D -o UsePAM=no"}, port: sshPort, memory: 512 * api.MiB}

// sshHost is how OpenSSH's clients know the plain guest.
const sshHost = "plain"

// startSSH starts both sides, and returns a way to run ssh or scp against the plain guest.
func startSSH(ctx context.Context, r *rig) (id string, openSSH func(program string, args ...string) func() error, err error) {
	id, plain, err := r.startKept(ctx, sshd)
	if err != nil {
		return "", nil, err
	}
	return id, func(program string, args ...string) func() error {
		return func() error { return succeed(plain.openSSH(ctx, program, args...)) }
	}, plain.admitSSH(ctx, r)
}

// openSSH returns a command for one of OpenSSH's clients, after admitSSH.
func (p *plainGuest) openSSH(ctx context.Context, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, program, append([]string{"-F", p.path("ssh_config")}, args...)...)
}

// admitSSH gives the guest's sshd a key, and an address on the host. Its bytes cross the same channel as ours.
func (p *plainGuest) admitSSH(ctx context.Context, r *rig) error {
	key := p.path("key")
	_ = os.Remove(key) // an earlier row's
	if err := succeed(exec.CommandContext(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)); err != nil {
		return err
	}
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		return err
	}
	authorize := []string{"sh", "-c", `mkdir -p /root/.ssh && printf %s "$0" > /root/.ssh/authorized_keys`, string(public)}
	if code, output, err := p.guest.Run(ctx, authorize, time.Minute); err != nil || code != 0 {
		return errors.Join(err, errors.New(output))
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	r.undo = append(r.undo, listener.Close)
	go p.relay(ctx, listener)

	// The default key exchange is several times slower in an emulated guest.
	config := fmt.Sprintf("Host %s\nHostName 127.0.0.1\nPort %d\nUser root\nIdentityFile %q\nIdentitiesOnly yes\nBatchMode yes\n"+
		"StrictHostKeyChecking accept-new\nUserKnownHostsFile %q\nKexAlgorithms curve25519-sha256\nCiphers %s\n",
		sshHost, listener.Addr().(*net.TCPAddr).Port, key, p.path("known_hosts"), fastestCipher)
	return os.WriteFile(p.path("ssh_config"), []byte(config), 0o600)
}

// relay joins a listener's connections to the guest's port, until it is closed.
func (p *plainGuest) relay(ctx context.Context, listener net.Listener) {
	client := p.guest
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		inner, err := client.Dial(ctx, p.workload.port, 0)
		if err != nil {
			_ = outer.Close()
			continue
		}
		for _, ends := range [][2]net.Conn{{outer, inner}, {inner, outer}} {
			go func() {
				_, _ = io.Copy(ends[0], ends[1])
				_ = ends[0].Close()
			}()
		}
	}
}

func timing(step func() error) sample {
	return func() (time.Duration, error) { return timed(step) }
}

// execute times running a program that does nothing.
func execute(via door) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, openSSH, err := startSSH(ctx, r)
		if err != nil {
			return nil, nil, err
		}
		call := func() error { return succeed(r.Command(ctx, "exec", id, "--", "/bin/true")) }
		if via == byREST {
			call = func() error {
				result, err := r.Client.Exec(ctx, id, api.ExecRequest{Program: api.Program{Command: []string{"/bin/true"}}})
				if err == nil && result.ExitCode != 0 {
					err = fmt.Errorf("exit code %d", result.ExitCode)
				}
				return err
			}
		}
		return timing(call), timing(openSSH("ssh", sshHost, "/bin/true")), nil
	}
}

// copyFile times the CLI as it copies random bytes into a guest, or out of it.
func copyFile(size api.Size, in bool) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, openSSH, err := startSSH(ctx, r)
		if err != nil {
			return nil, nil, err
		}
		const remote = ":/root/file"
		content := make([]byte, size)
		_, _ = rand.Read(content)
		source, target := r.Root+"/source", r.Root+"/target"
		cp := func(from, to string) func() error {
			return func() error { return succeed(r.Command(ctx, "cp", from, to)) }
		}
		put, get := cp(source, id+remote), cp(id+remote, target)
		plainPut, plainGet := openSSH("scp", source, sshHost+remote), openSSH("scp", sshHost+remote, target)
		if err := errors.Join(os.WriteFile(source, content, 0o600), put(), plainPut(), get()); err != nil {
			return nil, nil, err
		}
		if copied, err := os.ReadFile(target); err != nil || !bytes.Equal(copied, content) {
			return nil, nil, errors.Join(errors.New("the file came back changed"), err)
		}
		if in {
			return timing(put), timing(plainPut), nil
		}
		return timing(get), timing(plainGet), nil
	}
}
