package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/internal/durable"
)

// StateFile is what makes a data folder that of a node in a cluster.
const StateFile = "cluster.json"

const stateFormat = 1

// State is what a node must know to start while Redis and the owner are down.
type State struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Owner says that the edition's term is this node's.
	Owner     bool            `json:"owner"`
	Workspace cluster.Edition `json:"workspace"`
	Blocks    []int           `json:"blocks"`
	// Nodes is the roster as it was at its last change of members.
	Nodes []cluster.Record `json:"nodes"`
}

// ReadState returns the zero State for a node that has never joined.
func ReadState(path string) (state State, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return state, nil
	} else if err != nil {
		return state, err
	}
	if err := json.Unmarshal(data, &state); err != nil || state.Format != stateFormat {
		return State{}, fmt.Errorf("%s is damaged, or from a newer version of Rouse", path)
	}
	return state, nil
}

// edit changes the state, once the change is durable. Nothing in it is changed in place.
func (n *Node) edit(change func(*State)) error {
	n.saving.Lock()
	defer n.saving.Unlock()
	next := *n.state.Load()
	change(&next)
	next.Format, next.Name = stateFormat, n.config.Name
	data, err := json.Marshal(next)
	if err == nil {
		err = durable.WriteFile(n.config.StatePath, data, 0o600)
	}
	if err == nil {
		n.state.Store(&next)
	}
	return err
}

// rememberNodes stores the roster if more has changed in it than heartbeats change.
func (n *Node) rememberNodes() error {
	records := n.roster.Records()
	if slices.EqualFunc(records, n.state.Load().Nodes, func(a, b cluster.Record) bool {
		return a.Name == b.Name && a.Address == b.Address && a.Installation == b.Installation && a.Forgotten == b.Forgotten &&
			a.WorkspaceOwner == b.WorkspaceOwner && a.Workspace.Term == b.Workspace.Term && slices.Equal(a.Blocks, b.Blocks)
	}) {
		return nil
	}
	return n.edit(func(s *State) { s.Nodes = records })
}
