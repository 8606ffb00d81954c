package cli

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestTheDetachKeyEndsTheInputAndIsNotSent(t *testing.T) {
	sent, err := io.ReadAll(&untilDetach{keys: strings.NewReader("ls\r\x1dexit\r")})
	if string(sent) != "ls\r" || !errors.Is(err, errDetached) {
		t.Errorf("got %q, %v", sent, err)
	}
}
