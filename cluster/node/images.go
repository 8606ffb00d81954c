package node

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"syscall"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

// FetchImage implements controller.Cluster. Callers share one fetch, from any node that has the image.
func (n *Node) FetchImage(ctx context.Context, digest string) error {
	_, err, _ := n.fetches.Do(digest, func() (any, error) {
		holder, _, _ := cluster.Search(ctx, n.without(n.roster.Peers()), controller.HandleImage.Of(digest))
		if holder == nil {
			return nil, api.Errorf(api.CodeUnavailable, "node %s has not used this image yet, and no node that has it is up", n.config.Name)
		}
		err := n.fetchImage(ctx, holder, digest)
		switch {
		case err == nil:
			return nil, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, syscall.ENOSPC):
			return nil, api.Errorf(api.CodeDiskFull, "node %s has no room on its disk for the image", n.config.Name)
		}
		n.log.Error("cannot copy an image", "digest", digest, "from", holder.Name, "error", err)
		return nil, api.Errorf(api.CodeUnavailable, "node %s cannot copy the image from node %s: its log has the cause", n.config.Name, holder.Name)
	})
	return err
}

func (n *Node) fetchImage(ctx context.Context, from *cluster.Peer, digest string) error {
	response, err := from.Open(ctx, http.MethodGet, cluster.PathImage, url.Values{"digest": {digest}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return n.config.Images.Adopt(ctx, digest, response.Body)
}

// serveImage gives a length, so a copy that is cut short fails.
func (n *Node) serveImage(w http.ResponseWriter, r *http.Request) {
	path, err := n.config.Images.Path(r.FormValue("digest"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	http.ServeFile(w, r, path)
}
