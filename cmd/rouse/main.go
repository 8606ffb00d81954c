// Rouse is the command-line client of a Rouse server.
package main

import (
	"context"
	"os"

	"github.com/rouse-vm/rouse/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
