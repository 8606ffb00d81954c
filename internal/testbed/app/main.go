// Command app is the HTTP server that tests and benchmarks run inside a sandbox.
// It speaks HTTP/1 and cleartext HTTP/2; see routes for what it answers.
package main

import (
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"syscall"
	"time"
)

func main() {
	address := flag.String("listen", ":8080", "the address to bind")
	delay := flag.Duration("delay", 0, "how long to wait before listening")
	backlog := flag.Int("backlog", 0, "the accept backlog, if not the system's")
	fill := flag.Int("fill", 0, "MiB of memory to fill with random bytes")
	name := flag.String("name", "app", "what / answers")
	flag.Parse()

	app := &app{name: *name, instance: rand.Text(), runs: map[string]int{}}
	app.fill(*fill)
	time.Sleep(*delay)
	listener, err := listen(*address, *backlog)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", *address)
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{Handler: app.routes(), Protocols: &protocols}
	log.Fatal(server.Serve(listener))
}

func listen(address string, backlog int) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil || backlog == 0 {
		return listener, err
	}
	raw, err := listener.(*net.TCPListener).SyscallConn()
	if err != nil {
		return nil, err
	}
	// Listening again only changes the backlog.
	if controlErr := raw.Control(func(fd uintptr) { err = syscall.Listen(int(fd), backlog) }); controlErr != nil {
		return nil, controlErr
	}
	return listener, err
}
