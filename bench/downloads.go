package main

import (
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/debian"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

// downloads are what rows need from outside, by a part of their names. The rows
// themselves run in a network namespace with no route out.
var downloads = []struct {
	rows  []string
	fetch netns.Fetch
}{
	{[]string{"warm-nginx", "memory-nginx", "-python", "exec", "copy-", "tunnel", "guest-http", "egress-download"}, debian.Fetch},
	{[]string{"-node"}, nodePackages.Fetch},
}

// isolate fetches what these rows need, and starts the program again inside.
func isolate(selected []row) {
	for _, download := range downloads {
		if slices.ContainsFunc(selected, func(r row) bool {
			return slices.ContainsFunc(download.rows, func(part string) bool { return strings.Contains(r.name, part) })
		}) {
			testbed.Prefetch(download.fetch)
		}
	}
	testbed.Isolate()
}
