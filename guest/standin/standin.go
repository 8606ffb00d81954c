// Package standin is the app of a spare VM's rehearsal. It asks of the kernel what
// servers do, so that none of an image's own code need run.
package standin

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// Program is the agent's own program, as a command in a guest.
	Program = "/proc/self/exe"
	// Port is where it listens.
	Port = 7
)

// Main echoes what its callers send, and logs each.
func Main() error {
	listener, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: Port}
	if err != nil {
		listener, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
		address = &unix.SockaddrInet4{Port: Port}
	}
	if err := errors.Join(err, unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(listener, address), unix.Listen(listener, 8)); err != nil {
		return err
	}
	// A file that does not block waits through epoll.
	waiter, err := os.NewFile(uintptr(listener), "listener").SyscallConn()
	if err != nil {
		return err
	}
	return waiter.Read(func(uintptr) bool {
		for {
			conn, _, err := unix.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			if err != nil {
				return false
			}
			go serve(conn)
		}
	})
}

// serve ignores errors: a call that fails has been rehearsed all the same.
func serve(fd int) {
	conn := os.NewFile(uintptr(fd), "conn")
	defer conn.Close()
	_, _ = unix.Getsockname(fd)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15)
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 1)
	request := make([]byte, 4096)
	for {
		n, err := conn.Read(request)
		if err != nil {
			return
		}
		useFiles()
		_, _ = os.Stdout.Write(request[:n])
		_, _ = conn.Write(request[:n])
	}
}

// useFiles maps the start of a file of the image, as a loader does, and appends to a log.
func useFiles() {
	_, _ = os.ReadDir("/")
	for _, name := range []string{"/bin/sh", "/etc/passwd"} {
		if file, err := os.Open(name); err == nil {
			if page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE); err == nil {
				if n, _ := file.Read(make([]byte, 1)); n > 0 {
					page[0]++
				}
				_ = unix.Mprotect(page, unix.PROT_READ)
				_ = unix.Munmap(page)
			}
			_ = file.Close()
		}
	}
	if log, err := os.OpenFile("/tmp/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = log.WriteString("served\n")
		_ = log.Close()
	}
}
