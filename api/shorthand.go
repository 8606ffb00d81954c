package api

import (
	"fmt"
	"strconv"
	"strings"
)

// ParsePortNumber reads a TCP port from 1 to 65535.
func ParsePortNumber(text string) (uint16, error) {
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%.64q is not a port: write a number from 1 to 65535", text)
	}
	return uint16(number), nil
}

// ParsePort reads PORT[:public][:no-wake][:h2c], with the options in any order.
func ParsePort(text string) (Port, error) {
	first, options, hasOptions := strings.Cut(text, ":")
	number, err := ParsePortNumber(first)
	if err != nil || !hasOptions {
		return Port{Port: number}, err
	}
	port := Port{Port: number}
	for option := range strings.SplitSeq(options, ":") {
		switch strings.ToLower(strings.TrimSpace(option)) {
		case "public":
			port.Public = true
		case "no-wake", "no_wake":
			port.NoWake = true
		case "h2c":
			port.H2C = true
		default:
			return Port{}, fmt.Errorf("%.64q is not a port option: write PORT[:public][:no-wake][:h2c]", option)
		}
	}
	return port, nil
}

// String writes p in the form that ParsePort reads.
func (p Port) String() string {
	text := strconv.Itoa(int(p.Port))
	if p.Public {
		text += ":public"
	}
	if p.NoWake {
		text += ":no-wake"
	}
	if p.H2C {
		text += ":h2c"
	}
	return text
}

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
