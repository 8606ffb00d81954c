package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

const (
	// copyLimit bounds the fetching of the workspace's records, and then their storing.
	copyLimit = time.Minute
	// catchUpLimit bounds each of the two fetches of catchUp, for which members wait cluster.AskLimit.
	catchUpLimit = 4 * time.Second
)

// edition is the workspace's records as one node hands them to another. They never
// pass through Redis.
type edition struct {
	cluster.Edition
	Records json.RawMessage `json:"records"`
}

// openWorkspace waits for the owner only at a node's first start.
func (n *Node) openWorkspace(ctx context.Context) error {
	own, err := n.control.Workspace(ctx)
	if err != nil {
		return err
	}
	state := n.state.Load()
	if n.config.Owner {
		return n.revise(ctx)
	}
	if state.Name == "" && !own.IsEmpty() {
		return errors.New("--data: this folder has its own images, templates, secrets, tokens or policy, which the cluster's would replace: " +
			"start the cluster from it with --workspace-owner, or remove them first")
	}
	records, err := json.Marshal(own)
	if err != nil {
		return err
	}
	n.records.Store(&edition{state.Workspace, records})
	// From here on what the database holds is a copy, even if a crash follows.
	if err := n.edit(func(s *State) { s.Owner = false }); err != nil {
		return err
	}
	for told := false; ; told = true {
		err := n.sync(ctx)
		if n.state.Load().Workspace.ID != "" {
			return nil
		}
		if !told {
			n.log.Info("waiting for a node that was started with --workspace-owner", "error", err)
		}
		select {
		case <-time.After(cluster.Beat / 4):
			n.roster.Freshen()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// revise makes a new edition of the owner's records, if they have changed.
func (n *Node) revise(ctx context.Context) error {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	n.unrevised.Store(true)
	own, err := n.control.Workspace(ctx)
	if err != nil {
		return err
	}
	records, err := json.Marshal(own)
	if err != nil {
		return err
	}
	last := n.records.Load()
	if last != nil && !n.state.Load().Owner {
		return errors.New("this node is no longer the owner")
	}
	if last == nil || !bytes.Equal(last.Records, records) {
		err = n.edit(func(s *State) { s.Workspace, s.Owner = n.nextEdition(s), true })
	}
	if err == nil {
		n.records.Store(&edition{n.state.Load().Workspace, records})
		n.unrevised.Store(false)
	}
	return err
}

// nextEdition is after every copy, even for an owner that was restored from a backup.
func (n *Node) nextEdition(s *State) cluster.Edition {
	next := s.Workspace
	for _, record := range n.roster.Records() {
		if record.Workspace.ID == next.ID && record.Workspace.After(next) {
			next = record.Workspace
		}
	}
	if !s.Owner || next.Term != s.Workspace.Term && n.records.Load() == nil {
		next.Term++
	} else {
		next.Term = s.Workspace.Term
	}
	next.ID, next.Revision = cmp.Or(next.ID, rand.Text()), max(next.Revision+1, time.Now().UnixNano())
	return next
}

// sync fetches newer records from the owner. While that is out of reach it asks another
// node each time, so a change that reached any of them reaches all.
func (n *Node) sync(ctx context.Context) error {
	if err := n.giveWay(); err != nil {
		return err
	}
	if n.state.Load().Owner {
		if n.unrevised.Load() {
			return n.revise(ctx)
		}
		return nil
	}
	from := n.roster.Owner()
	if from == nil || !from.Up() || from.Name == n.config.Name {
		others := slices.DeleteFunc(n.without(n.roster.Peers()), func(p *cluster.Peer) bool { return !p.Up() })
		if len(others) == 0 {
			return nil
		}
		from = others[mathrand.IntN(len(others))]
	}
	return n.syncFrom(ctx, from)
}

// giveWay makes an owner a copy, if another node has begun a later term.
func (n *Node) giveWay() error {
	state, owner := n.state.Load(), n.roster.Owner()
	if !state.Owner || owner == nil || owner.Record().Workspace.Term <= state.Workspace.Term {
		return nil
	}
	n.log.Warn("another node was made the workspace's owner while this one was away: take --workspace-owner off this one", "owner", owner.Name)
	return n.edit(func(s *State) { s.Owner = false })
}

// catchUp fetches what the node missed while it was away, so that no token which was revoked
// meanwhile works again. If no other node answers, it goes on with what it has.
func (n *Node) catchUp() {
	fetch := func(from *cluster.Peer) (bool, error) {
		ctx, cancel := context.WithTimeout(n.life, catchUpLimit)
		defer cancel()
		return true, n.syncBy(ctx, from, (*cluster.Peer).OpenAnyway)
	}
	_, _, _ = n.catchUps.Do("", func() (any, error) {
		if n.state.Load().Owner {
			_ = n.roster.Read() // it may have been replaced
			if err := n.giveWay(); err != nil || n.state.Load().Owner {
				return nil, err
			}
		}
		others, owner := n.without(n.roster.Peers()), n.roster.Owner()
		if i := slices.Index(others, owner); i >= 0 {
			if _, err := fetch(owner); err == nil {
				return nil, nil
			}
			others = slices.Delete(others, i, i+1)
		}
		cluster.Each(others, fetch)
		return nil, nil
	})
}

func (n *Node) syncFrom(ctx context.Context, from *cluster.Peer) error {
	return n.syncBy(ctx, from, (*cluster.Peer).Open)
}

type opener func(from *cluster.Peer, ctx context.Context, method, path string, query url.Values) (*http.Response, error)

// syncBy holds no lock while it waits, so a node that does not answer delays no other.
func (n *Node) syncBy(ctx context.Context, from *cluster.Peer, open opener) error {
	ctx, cancel := context.WithTimeout(ctx, copyLimit)
	defer cancel()
	have := n.records.Load()
	response, err := open(from, ctx, http.MethodGet, cluster.PathWorkspace, url.Values{
		"term": {strconv.FormatInt(have.Term, 10)}, "revision": {strconv.FormatInt(have.Revision, 10)},
	})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotModified {
		return nil
	}
	var next edition
	if err := json.NewDecoder(response.Body).Decode(&next); err != nil {
		return err
	}
	return n.adopt(next, from.Name)
}

// adopt stores an edition, unless one as new has come meanwhile.
func (n *Node) adopt(next edition, from string) error {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	if have := n.records.Load(); have.ID != "" && have.ID != next.ID {
		return fmt.Errorf("node %s has another workspace", from)
	} else if !next.After(have.Edition) {
		return nil
	}
	ctx, cancel := context.WithTimeout(n.life, copyLimit)
	defer cancel()
	var records controller.Workspace
	if err := json.Unmarshal(next.Records, &records); err != nil {
		return err
	}
	if err := n.control.Mirror(ctx, records); err != nil {
		return err
	}
	if err := n.edit(func(s *State) { s.Workspace = next.Edition }); err != nil {
		return err
	}
	n.records.Store(&next)
	return nil
}

func (n *Node) serveWorkspace(w http.ResponseWriter, r *http.Request) {
	var theirs cluster.Edition
	theirs.Term, _ = strconv.ParseInt(r.FormValue("term"), 10, 64)
	theirs.Revision, _ = strconv.ParseInt(r.FormValue("revision"), 10, 64)
	if ours := n.records.Load(); ours.After(theirs) {
		cluster.WriteJSON(w, ours)
	} else {
		w.WriteHeader(http.StatusNotModified)
	}
}

// serveSync is the owner's call, which may come before its first heartbeat has been read.
func (n *Node) serveSync(w http.ResponseWriter, r *http.Request) {
	owner := n.roster.Peer(r.FormValue("owner"))
	if owner == nil || n.state.Load().Owner {
		http.Error(w, "that is not this node's owner", http.StatusConflict)
		return
	}
	answer(w, true, n.syncFrom(r.Context(), owner))
}
