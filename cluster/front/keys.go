package front

import (
	"context"
	"net/http"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/rest"
)

const (
	keyHeader = "Idempotency-Key"
	maxKey    = 255
)

// idempotencyKey is a key that no node has served yet. A nil one pins nothing.
type idempotencyKey struct {
	directory cluster.Directory
	handle    controller.Handle
}

func startsOperation(r *http.Request) bool {
	verb := r.PathValue("any")
	return r.Method == http.MethodDelete && verb == "" ||
		r.Method == http.MethodPost && slices.Contains([]string{"park", "wake", "fork", "upgrade", "snapshots"}, verb)
}

// lookUpKey returns the node that has served a request's key, or else the key.
func (f *Front) lookUpKey(r *http.Request) (*idempotencyKey, *cluster.Peer, error) {
	key := r.Header.Get(keyHeader)
	if key == "" || len(key) > maxKey {
		return nil, nil, nil
	}
	caller, err := f.caller(r)
	if err != nil {
		return nil, nil, err
	}
	f.roster.Freshen()
	handle := controller.HandleKey.Of(rest.KeyOf(caller, key))
	holder, _, unheard := cluster.Search(r.Context(), f.roster.Peers(), handle)
	if holder != nil {
		return nil, holder, nil
	}
	if len(unheard) > 0 {
		reading, err := f.config.Directory.Read(r.Context(), handle)
		if err != nil || reading.Unknown(unheard) != nil {
			return nil, nil, api.Errorf(api.CodeUnavailable, "node %s is down, and Redis cannot say whether it has served this %s", unheard[0].Name, keyHeader)
		}
	}
	return &idempotencyKey{f.config.Directory, handle}, nil, nil
}

// pin returns the node that the key is pinned to, which is the candidate unless it had one.
func (k *idempotencyKey) pin(ctx context.Context, candidate *cluster.Peer) (*cluster.Peer, error) {
	if k == nil {
		return candidate, nil
	}
	name, err := k.directory.Pin(ctx, k.handle, candidate.Name)
	if err != nil {
		return nil, cluster.ErrNoRedis
	}
	if peer := k.directory.Roster.Peer(name); peer != nil {
		return peer, nil
	}
	return nil, api.Invalid(keyHeader, "was used on node %.64s, which has been forgotten: use a new key", name)
}

// unpin follows a refusal, and reports whether the key may now go to another node.
func (k *idempotencyKey) unpin(ctx context.Context) bool {
	return k == nil || k.directory.Unpin(context.WithoutCancel(ctx), k.handle)
}

// startByName starts an operation on whichever sandbox has a name, unless its key has been served.
func (f *Front) startByName(w http.ResponseWriter, r *http.Request, handle controller.Handle) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	if !f.roster.RedisUp() {
		// Nothing can be pinned, but no name can move either.
		_, earlier, _ := f.lookUpKey(r)
		if r = rewritten(r, r.URL.RequestURI(), body); earlier != nil {
			return toPeer(w, r, earlier)
		}
		return f.toHolder(w, r, cluster.DoorAPI, handle)
	}
	return f.start(w, r, body, func() ([]*cluster.Peer, error) {
		peer, err := f.holder(r.Context(), handle)
		if peer != nil || err != nil {
			return []*cluster.Peer{peer}, err
		}
		if peers := f.anyOrder(); len(peers) > 0 {
			return peers[:1], nil
		}
		return nil, errNoNode
	})
}
