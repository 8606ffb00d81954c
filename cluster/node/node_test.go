package node

import (
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/cluster/trust"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
	"github.com/rouse-vm/rouse/ttl"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestANodeThatMissedChangesCannotBecomeTheOwner(t *testing.T) {
	needs.Setup(t)
	log := slog.New(slog.DiscardHandler)
	server, err := ttl.StartPrivate(t.Context(), t.TempDir(), log)
	check(t, err)
	defer server.Close()
	client := server.Connect()
	defer client.Close()
	key, err := trust.ParseKey(strings.Repeat("k", 32))
	check(t, err)
	identity, err := key.Identity("b")
	check(t, err)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()

	edition := func(term, revision int64) cluster.Edition {
		return cluster.Edition{ID: "w", Term: term, Revision: revision}
	}
	other := cluster.Record{Node: api.Node{Name: "a", Address: silent.Addr().String()}, Seq: 1, Workspace: edition(2, 5)}
	roster := cluster.NewRoster(client, key, identity, []cluster.Record{other}, log)
	defer roster.Close()
	for _, test := range []struct {
		what           string
		has            cluster.Edition
		was, is, fails bool
	}{
		{what: "a copy that is behind takes over", has: edition(2, 4), is: true, fails: true},
		{what: "the owner of an earlier term comes back", has: edition(1, 9), was: true, is: true, fails: true},
		{what: "a copy that is behind starts as a copy", has: edition(2, 4)},
		{what: "a copy that is up to date takes over", has: edition(2, 5), is: true},
		{what: "the owner is restored from a backup", has: edition(2, 4), was: true, is: true},
	} {
		state := State{Name: "b", Owner: test.was, Workspace: test.has}
		err := Config{Name: "b", Owner: test.is, State: state, Directory: cluster.Directory{Redis: client, Roster: roster}}.Check()
		if (err != nil) != test.fails || test.fails && !strings.Contains(fmt.Sprint(err), "node a has newer records") {
			t.Errorf("%s: got %v", test.what, err)
		}
	}
}
