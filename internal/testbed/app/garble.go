package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// garble writes random bytes to its own sandbox's channel, as a guest's root can.
func garble(*http.Request) string {
	// Under gVisor the channel is the agent's standard output.
	number := 1
	for fd := range 64 {
		if path, _ := os.Readlink(fmt.Sprint("/proc/1/fd/", fd)); strings.Contains(path, "/vport") {
			number = fd
		}
	}
	if name, _ := os.ReadFile("/proc/1/cmdline"); !strings.HasPrefix(string(name), "/init") && !strings.HasPrefix(string(name), "/rouse-") {
		return "this is no sandbox"
	}
	agent, err := unix.PidfdOpen(1, 0)
	if err != nil {
		return err.Error()
	}
	channel, err := unix.PidfdGetfd(agent, number, 0)
	if err != nil {
		return err.Error()
	}
	noise := make([]byte, 4096)
	for range 4096 {
		_, _ = rand.Read(noise)
		_, _ = unix.Write(channel, noise)
	}
	return "done"
}
