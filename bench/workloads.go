package main

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed/debian"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

// workload is a guest that both sides run.
type workload struct {
	debian  bool // its image is Debian, and not the test app's
	node    bool // that Debian has Node.js, and not the usual servers
	command []string
	port    uint16
	memory  api.Size
	cpus    int // of our sandbox, if not the default
	// netdev, if set, gives the plain guest a NIC with this other end.
	netdev string
	// veth, if set, gives a plain guest of gVisor its own network stack on that link.
	veth *netns.Host
}

const nodePackages debian.Packages = "nodejs"

var (
	small  = workload{command: []string{"/bin/app"}, port: 8080, memory: 512 * api.MiB}
	large  = workload{command: []string{"/bin/app", "-fill", "1024"}, port: 8080, memory: 1536 * api.MiB}
	nginx  = workload{debian: true, command: []string{"nginx", "-g", "daemon off;"}, port: 80, memory: 512 * api.MiB}
	python = workload{debian: true, command: []string{"python3", "-m", "http.server"}, port: 8000, memory: 512 * api.MiB}
	node   = workload{debian: true, node: true, port: 3000, memory: 512 * api.MiB, command: []string{
		"node", "-e", `require("http").createServer((request, response) => response.end("hello\n")).listen(3000)`,
	}}
)

func (w workload) imageName() string {
	switch {
	case w.node:
		return "node"
	case w.debian:
		return "debian"
	default:
		return "app"
	}
}

func (w workload) debianImage(ctx context.Context) (v1.Image, error) {
	if w.node {
		return nodePackages.Image()
	}
	return debian.Image(ctx)
}
