package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/locate"
	"github.com/rouse-vm/rouse/internal/textfile"
)

// defaultAPI is where roused listens without --api.
const defaultAPI = "http://127.0.0.1:7070"

// withClient makes a cobra RunE of a function that calls the server.
func (a *app) withClient(run func(ctx context.Context, client *api.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		return run(cmd.Context(), client, args)
	}
}

// client returns a client for the server that the user means.
func (a *app) client() (*api.Client, error) {
	if a.connected != nil {
		return a.connected, nil
	}
	address, token, err := findServer(strings.TrimSpace(os.Getenv("ROUSE_API")), strings.TrimSpace(os.Getenv("ROUSE_TOKEN")))
	if err != nil {
		return nil, err
	}
	client, err := api.NewClient(address, token)
	if err != nil {
		return nil, api.Invalid("ROUSE_API", "%v", err)
	}
	if file := strings.TrimSpace(os.Getenv("ROUSE_CA_FILE")); file != "" {
		roots, err := textfile.Roots(file)
		if err != nil {
			return nil, api.Invalid("ROUSE_CA_FILE", "%v", err)
		}
		client.Trust(roots)
	}
	a.connected = client
	return client, nil
}

func (a *app) disconnect() {
	if a.connected != nil {
		a.connected.Close()
	}
}

// findServer fills in whichever of address and token is empty. A local server's
// token goes only to that server's own address.
func findServer(address, token string) (string, string, error) {
	if address != "" && token != "" {
		return address, token, nil
	}
	servers, err := locate.Running()
	if err != nil && !errors.Is(err, locate.ErrNoServer) {
		return "", "", err
	}
	chosen := slices.IndexFunc(servers, func(server locate.Server) bool {
		return address == "" || server.API == strings.TrimRight(address, "/")
	})
	switch {
	case chosen >= 0 && token != "":
		return servers[chosen].API, token, nil
	case chosen >= 0:
		if token, err = servers[chosen].Token(); err != nil {
			return "", "", fmt.Errorf("reading the token of the local roused: %w", err)
		}
		return servers[chosen].API, token, nil
	case token != "":
		return defaultAPI, token, nil
	case address != "":
		return "", "", api.Errorf(api.CodeUnauthorized, "ROUSE_API is set but ROUSE_TOKEN is not: the token is in admin.token in the server's data folder")
	default:
		return "", "", fmt.Errorf("%s: %w: start one, or set ROUSE_API and ROUSE_TOKEN", api.CodeUnavailable, locate.ErrNoServer)
	}
}
