package cli

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

// operating is a server whose one sandbox goes from before to after, by an operation that has already succeeded.
func operating(before, after api.Sandbox, op api.Operation) http.HandlerFunc {
	op.Status, op.SandboxID = api.OperationSucceeded, "web"
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_ = json.NewEncoder(w).Encode(before)
			return
		}
		before = after
		_ = json.NewEncoder(w).Encode(op)
	}
}

func TestAParkThatAnIdleOneOvertookSaysThatTheMemoryIsKept(t *testing.T) {
	for hasMemory, want := range map[bool]string{true: "web is already parked, with its memory", false: "Parked web without its memory"} {
		server := operating(api.Sandbox{Status: api.StatusRunning}, api.Sandbox{Name: "web", Status: api.StatusParked, HasMemory: hasMemory}, api.Operation{})
		got := runAgainst(t, server, "park", "web", "--no-memory")
		if got.status != 0 || !strings.HasPrefix(got.stdout, want) || strings.Contains(got.stderr, "park it again") != hasMemory {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func TestAnUpgradeSaysWhatItCarriedOver(t *testing.T) {
	for _, c := range []struct {
		flags, want string
		kept        []string
	}{
		{"", "None of its files were carried over.", nil},
		{"--json", "Carried over /data, /etc/app.", []string{"/data", "/etc/app"}},
		{"--keep /data/ --keep /typo", "It had no /typo to keep.\nCarried over /data.", []string{"/data"}},
	} {
		server := operating(api.Sandbox{}, api.Sandbox{}, api.Operation{Kept: c.kept})
		got := runAgainst(t, server, strings.Fields("upgrade web --image v2 "+c.flags)...)
		if got.status != 0 || !strings.HasPrefix(got.stderr, c.want) {
			t.Errorf("%s: got %+v, want %q", c.flags, got, c.want)
		}
	}
}
