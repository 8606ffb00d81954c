package main

import (
	"context"
	"net/rpc"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

func TestMain(m *testing.M) { netns.Main(m) }

func TestItRunsByItselfOnAPrivateSocketAndRefusesBadOptions(t *testing.T) {
	dir := t.TempDir()
	good := options{socket: filepath.Join(dir, "control"), subnet: "10.88.0.0/16", upstreams: []string{"127.0.0.1:5353"}}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- good.run(ctx) }()
	conn, err := unixsock.Dial(ctx, good.socket)
	for ; err != nil && ctx.Err() == nil; conn, err = unixsock.Dial(ctx, good.socket) {
		time.Sleep(5 * time.Millisecond)
	}
	if err != nil {
		t.Fatal(err)
	}
	client := rpc.NewClient(conn)
	defer client.Close()
	if err := client.Call(control.Service+".Hello", control.Version+1, new(control.None)); err == nil || !strings.Contains(err.Error(), "version") {
		t.Errorf("another version got %v", err)
	}
	if info, err := os.Stat(good.socket); err != nil || info.Mode().Perm()&0o077 != 0 {
		t.Errorf("the socket is %v, %v", info, err)
	}

	file := filepath.Join(dir, "notes")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, change := range map[string]func(*options){
		"another program": func(*options) {},
		"not a socket":    func(o *options) { o.socket = file },
		"--subnet":        func(o *options) { o.subnet = "44.0.0.0/16" },
		"--dns-upstream":  func(o *options) { o.upstreams = []string{"localhost:dns"} },
	} {
		bad := good
		change(&bad)
		if err := bad.run(ctx); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func TestItEndsWhenItsSocketIsDeleted(t *testing.T) {
	o := options{socket: filepath.Join(t.TempDir(), "control"), subnet: "10.88.0.0/16", upstreams: []string{"127.0.0.1:5353"}}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if client, err := control.Dial(ctx, o.socket, nil); err == nil {
				_ = os.Remove(o.socket)
				client.Close()
			}
		}
	}()
	if err := o.run(ctx); err == nil || !strings.Contains(err.Error(), "was deleted") {
		t.Errorf("it ended with %v", err)
	}
}
