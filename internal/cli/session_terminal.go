package cli

import (
	"fmt"
	"slices"

	"golang.org/x/term"

	"github.com/rouse-vm/rouse/api"
)

// screen returns the descriptor of the user's terminal, if there is one.
func (a *app) screen() (fd int, ok bool) {
	if fd, ok = terminal(a.stdout); ok {
		return fd, true
	}
	return terminal(a.stdin)
}

// window is the size of the user's terminal, or the classic one.
func (a *app) window() api.Window {
	if fd, ok := a.screen(); ok {
		if columns, rows, err := term.GetSize(fd); err == nil && columns > 0 && rows > 0 {
			return api.Window{Columns: uint16(columns), Rows: uint16(rows)}
		}
	}
	return api.Window{Columns: 80, Rows: 24}
}

func makeRaw(fd int) (restore func(), err error) {
	state, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("setting up the terminal: %w", err)
	}
	return func() { _ = term.Restore(fd, state) }, nil
}

// portableTerminal replaces a TERM that few images have a description of, such as xterm-kitty.
func portableTerminal(name string) string {
	common := []string{"ansi", "dumb", "linux", "screen", "screen-256color", "tmux", "tmux-256color", "vt100", "vt220", "xterm"}
	if slices.Contains(common, name) {
		return name
	}
	return "xterm-256color"
}
