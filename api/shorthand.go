package api

import (
	"fmt"
	"strings"
)

// ParseNetworkMode reads policy or none.
func ParseNetworkMode(text string) (NetworkMode, error) {
	mode := NetworkMode(strings.ToLower(strings.TrimSpace(text)))
	if mode != NetworkByPolicy && mode != NetworkNone {
		return "", fmt.Errorf("%.64q is not a network mode: write %s or %s", text, NetworkByPolicy, NetworkNone)
	}
	return mode, nil
}

// ShellCommand returns the arguments that run script in the image's shell.
func ShellCommand(script string) []string { return []string{"/bin/sh", "-c", script} }
