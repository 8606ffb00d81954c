package e2e

import (
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestAServerOnItsOwnIsOneNodeThatCanBeCordoned(t *testing.T) {
	t.Parallel()
	s := testbed.New(t)
	wantText(t, s.Run("nodes", "cordon", "local"), "Node local is cordoned\n")
	s.Check(s.Restart(t.Context()))
	nodes := fromJSON[[]api.Node](t, s.Run("nodes", "--json"))
	if len(nodes) != 1 || nodes[0].Name != "local" || nodes[0].Status != api.NodeUp || !nodes[0].Cordoned || nodes[0].Capacity.CPUs == 0 {
		t.Errorf("got %+v", nodes)
	}
	for line, want := range map[string]string{
		"new": "rouse nodes uncordon local", "new --node far": "no node", "nodes cordon far": "no node", "nodes forget local": "is up",
	} {
		if got := s.CLI(t.Context(), strings.Fields(line)...); got.Code != 1 || !strings.Contains(got.Stderr, want) {
			t.Errorf("%s gave %+v, want %q", line, got, want)
		}
	}
	if node := fromJSON[api.Node](t, s.Run("nodes", "uncordon", "local", "--json")); node.Cordoned {
		t.Errorf("got %+v", node)
	}
}
