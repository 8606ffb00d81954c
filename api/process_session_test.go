package api

import (
	"errors"
	"strings"
	"testing"
)

func TestAProgramThatNoSandboxCouldRunNamesItsField(t *testing.T) {
	ls := []string{"ls"}
	for _, c := range []struct {
		field   string
		program Program
	}{
		{"command", Program{}},
		{"command[1]", Program{Command: []string{"ls", "a\x00b"}}},
		{"command[0]", Program{Command: []string{strings.Repeat("x", maxArgument+1)}}},
		{"timeout", Program{Command: ls, Timeout: -1}},
		{"env", Program{Command: ls, Env: Env{"A=B": ""}}},
		{"env", Program{Command: ls, Env: Env{"A": "\xff"}}},
		{"user", Program{Command: ls, User: "\x00"}},
		{"work_dir", Program{Command: ls, WorkDir: "\x00"}},
	} {
		err := SessionRequest{Program: c.program}.Validate()
		if problem, ok := errors.AsType[*Error](err); !ok || problem.Field != c.field {
			t.Errorf("got %v, want an error about %s", err, c.field)
		}
	}
	if err := (SessionRequest{Terminal: &Window{}}).Validate(); err != nil {
		t.Errorf("a terminal needs no command, but: %v", err)
	}
}
