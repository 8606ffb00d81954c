package front

import (
	"net/http"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
)

func (f *Front) named(name string) (*cluster.Peer, error) {
	if peer := f.roster.Peer(name); peer != nil {
		return peer, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no node %.64q: `rouse nodes` lists them", name)
}

// described adds what only the cluster knows to a node's own word.
func (f *Front) described(peer *cluster.Peer, node api.Node) api.Node {
	record := peer.Record()
	node.Address, node.HeartbeatAt, node.WorkspaceOwner = record.Address, record.HeartbeatAt, peer == f.roster.Owner()
	return node
}

// nodes asks each node, so that a change which has just been made is in the answer.
func (f *Front) nodes(r *http.Request) ([]api.Node, *cluster.Recording) {
	pages := gather[api.Node](f, r, func(*cluster.Peer) string { return "/v1/nodes" })
	nodes := []api.Node{}
	for _, page := range pages {
		node := page.peer.Record().Node
		if node.Status = api.NodeDown; len(page.Items) == 1 {
			node = page.Items[0]
		}
		nodes = append(nodes, f.described(page.peer, node))
	}
	return nodes, refusal(pages)
}

func (f *Front) listNodes(w http.ResponseWriter, r *http.Request) error {
	if r.URL.RawQuery != "" {
		return f.toAny(w, r, cluster.DoorAPI)
	}
	if nodes, refused := f.nodes(r); refused != nil {
		refused.Replay(w)
	} else {
		cluster.WriteJSON(stamp(w, r), api.Page[api.Node]{Items: nodes})
	}
	return nil
}

func (f *Front) updateNode(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	peer, err := f.named(r.PathValue("name"))
	if err != nil {
		return f.toAny(w, rewritten(r, r.URL.RequestURI(), body), cluster.DoorAPI)
	}
	answer, err := call(r, peer, r.URL.RequestURI(), body)
	if err != nil {
		return err
	}
	if answer.OK() {
		cluster.WriteJSON(stamp(w, r), f.described(peer, cluster.Peek[api.Node](answer.Body.Bytes())))
	} else {
		answer.Replay(w)
	}
	return nil
}

func (f *Front) forgetNode(w http.ResponseWriter, r *http.Request) error {
	peer, err := f.named(r.PathValue("name"))
	switch {
	case err != nil || !f.isAdmin(r):
		return f.toAny(w, r, cluster.DoorAPI)
	case peer.Up():
		return toPeer(w, r, peer)
	}
	if err := f.roster.Forget(r.Context(), peer); err != nil {
		return err
	}
	f.log.Info("forgot a node", "node", peer.Name, "caller", r.RemoteAddr)
	stamp(w, r).WriteHeader(http.StatusNoContent)
	return nil
}

// info is one node's, with the room of all that are up.
func (f *Front) info(w http.ResponseWriter, r *http.Request) error {
	answer := cluster.NewRecording()
	if err := f.toAny(answer, rewritten(r, r.URL.RequestURI(), nil), cluster.DoorAPI); err != nil {
		return err
	}
	if !answer.OK() {
		answer.Replay(w)
		return nil
	}
	info := cluster.Peek[api.Info](answer.Body.Bytes())
	info.Capacity, info.Reserved = api.Resources{}, api.Resources{}
	nodes, _ := f.nodes(r)
	for _, node := range slices.DeleteFunc(nodes, func(node api.Node) bool { return node.Status != api.NodeUp }) {
		info.Cores = max(info.Cores, node.Cores)
		info.Capacity.CPUs, info.Capacity.Memory = info.Capacity.CPUs+node.Capacity.CPUs, info.Capacity.Memory+node.Capacity.Memory
		info.Reserved.CPUs, info.Reserved.Memory = info.Reserved.CPUs+node.Reserved.CPUs, info.Reserved.Memory+node.Reserved.Memory
	}
	cluster.WriteJSON(stamp(w, r), info)
	return nil
}
