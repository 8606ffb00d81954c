//go:build stockcaddy

// Command caddy is the standard Caddy with the rouse module, as xcaddy would build
// it. The build tag keeps its many modules out of `go build ./...`.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/rouse-vm/rouse/caddymodule"
)

func main() { caddycmd.Main() }
