package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// The ports of forwarded.
const (
	webPort  = 80
	bulkPort = 9000
)

// bulkServer does next to nothing for each byte, so that the tunnel is what is timed.
// A client sends "SEND RECEIVE\n", and the server does both in turn and closes.
const bulkServer = `
import socket
server, block = socket.create_server(("127.0.0.1", 9000)), memoryview(bytearray(256 << 10))
while True:
    with server.accept()[0] as client:
        send, receive = map(int, client.recv(32, socket.MSG_WAITALL).split() or (0, 0))
        while receive > 0:
            receive -= client.recv_into(block) or receive
        while send > 0:
            send -= client.send(block[:send])
`

// forwarded is a guest with OpenSSH's server, nginx and the bulk server.
var forwarded = workload{
	debian: true, port: sshPort, memory: sshd.memory,
	command: []string{"sh", "-c", `python3 -c "$0" & nginx && ` + sshd.command[2], bulkServer},
}

// fastestCipher replaces OpenSSH's default, which makes no use of AES in the CPU.
const fastestCipher = "aes128-gcm@openssh.com"

// traffic uses a forwarded address.
type traffic func(address string) error

// throughTunnel times traffic through rouse port-forward, and through ssh -L. Both are already running.
func throughTunnel(port uint16, use traffic) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		w, args := forwarded, []string{"-N", "-o", "LogLevel=error", "-c", fastestCipher}
		if r.wanted == gvisor.Name {
			// The plain guest has no limit, and so may use every core.
			w.cpus = runtime.NumCPU()
		}
		// ssh gets the faster way to its server: the serial channel for bulk, and a NIC for small messages.
		if port == webPort {
			nic := testbed.FreeAddress()
			w.netdev = forwarding(nic, sshPort)
			if r.wanted == gvisor.Name {
				// It listens in our own network namespace.
				nic = fmt.Sprint(":", sshPort)
			}
			args = append(args, "-p", portOf(nic))
		}
		id, plain, err := r.startBoth(ctx, w)
		if err != nil {
			return nil, nil, err
		}
		if err := plain.admitSSH(ctx, r); err != nil {
			return nil, nil, err
		}
		if w.netdev != "" {
			if _, err := plain.useNetwork(ctx); err != nil {
				return nil, nil, err
			}
		}
		listening, err := plain.guest.Dial(ctx, port, testbed.Limit)
		if err != nil {
			return nil, nil, err
		}
		_ = listening.Close()
		our, their := testbed.FreeAddress(), testbed.FreeAddress()
		err = errors.Join(
			r.keepListening(ctx, our, r.Command(ctx, "port-forward", id, fmt.Sprintf("%s:%d", portOf(our), port))),
			r.keepListening(ctx, their, plain.openSSH(ctx, "ssh", append(args, "-L", fmt.Sprintf("%s:127.0.0.1:%d", their, port), sshHost)...)),
		)
		return timing(func() error { return use(our) }), timing(func() error { return use(their) }), err
	}
}

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

// keepListening runs a program until the rig ends, and waits for it to listen.
func (r *rig) keepListening(ctx context.Context, address string, cmd *exec.Cmd) error {
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	r.undo = append(r.undo, func() error { _, _ = cmd.Process.Kill(), cmd.Wait(); return nil })
	return testbed.Poll(ctx, func() (bool, error) {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil, nil
	})
}

func connected(address string, use func(net.Conn) error) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testbed.Limit))
	return use(conn)
}

func download(size api.Size) traffic { return bulk(size, 0) }

// upload ends with a byte that the server sends once it has all.
func upload(size api.Size) traffic { return bulk(1, size) }

func bulk(down, up api.Size) traffic {
	content := make([]byte, up)
	return func(address string) error {
		return connected(address, func(conn net.Conn) error {
			_, headerErr := fmt.Fprintf(conn, "%15d %15d\n", down, up)
			_, writeErr := conn.Write(content)
			_, readErr := io.CopyN(io.Discard, conn, int64(down))
			return errors.Join(headerErr, writeErr, readErr)
		})
	}
}

// requests opens connections one after another, and gets nginx's page some times on each.
func requests(connections, each int) traffic {
	return func(address string) (err error) {
		for n := 0; n < connections && err == nil; n++ {
			err = connected(address, func(conn net.Conn) (err error) {
				reader := bufio.NewReader(conn)
				for n := 0; n < each && err == nil; n++ {
					err = getPage(conn, reader)
				}
				return err
			})
		}
		return err
	}
}

func getPage(conn io.Writer, reader *bufio.Reader) error {
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: guest\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %s", response.Status)
	}
	return err
}
