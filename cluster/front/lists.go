package front

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

// nodePage is one node's part of a list.
type nodePage[T any] struct {
	api.Page[T]
	peer *cluster.Peer
	// missing says that the node gave no list. refused is its answer if the fault is the caller's.
	missing bool
	refused *cluster.Recording
}

func gather[T any](f *Front, r *http.Request, target func(*cluster.Peer) string) (pages []nodePage[T]) {
	f.roster.Freshen()
	for _, result := range cluster.Each(f.roster.Peers(), func(peer *cluster.Peer) (nodePage[T], error) {
		return fetch[T](r, peer, target(peer)), nil
	}) {
		pages = append(pages, result.Value)
	}
	return pages
}

func fetch[T any](r *http.Request, peer *cluster.Peer, target string) nodePage[T] {
	page := nodePage[T]{peer: peer, missing: true}
	r = r.WithContext(r.Context())
	r.Method = http.MethodGet
	switch answer, err := call(r, peer, target, nil); {
	case err != nil || answer.Status >= http.StatusInternalServerError:
	case answer.OK():
		page.missing = json.Unmarshal(answer.Body.Bytes(), &page.Page) != nil
	default:
		page.refused = answer
	}
	return page
}

func refusal[T any](pages []nodePage[T]) (refused *cluster.Recording) {
	for _, page := range pages {
		refused = cmp.Or(refused, page.refused)
	}
	return refused
}

// reply answers with a list that was merged from pages, and names the nodes that gave none.
func reply[T any](w http.ResponseWriter, pages []nodePage[T], merged api.Page[T]) error {
	if refused := refusal(pages); refused != nil {
		refused.Replay(w)
		return nil
	}
	for _, page := range pages {
		if page.missing {
			merged.MissingNodes = append(merged.MissingNodes, page.peer.Name)
		}
	}
	if len(merged.MissingNodes) == len(pages) {
		return errNoNode
	}
	if merged.Items == nil {
		merged.Items = []T{}
	}
	cluster.WriteJSON(w, merged)
	return nil
}

// pageSize goes by a limit that the nodes have accepted.
func pageSize(r *http.Request) int {
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	return controller.PageSize(api.Paging{Limit: limit})
}

// listSandboxes can give every node the same cursor, which is a time and an ID.
func (f *Front) listSandboxes(w http.ResponseWriter, r *http.Request) error {
	pages := gather[api.Sandbox](f, r, func(*cluster.Peer) string { return r.URL.RequestURI() })
	return reply(stamp(w, r), pages, mergeSandboxes(pages, pageSize(r)))
}

func mergeSandboxes(pages []nodePage[api.Sandbox], size int) (merged api.Page[api.Sandbox]) {
	cursorOf := controller.CursorOf
	// Nothing can be given from beyond the earliest point at which a node stopped.
	var end *controller.Cursor
	for _, page := range pages {
		merged.Items = append(merged.Items, page.Items...)
		if next, err := controller.ParseCursor(page.Next); err == nil && page.Next != "" && (end == nil || next.Compare(*end) < 0) {
			end = &next
		}
	}
	merged.Items = slices.DeleteFunc(merged.Items, func(s api.Sandbox) bool { return end != nil && cursorOf(s).Compare(*end) > 0 })
	slices.SortFunc(merged.Items, func(a, b api.Sandbox) int { return cursorOf(a).Compare(cursorOf(b)) })
	if len(merged.Items) > size {
		merged.Items, end = merged.Items[:size], new(cursorOf(merged.Items[size-1]))
	}
	if end != nil {
		merged.Next = end.String()
	}
	return merged
}

// listTokens finds those of the whole workspace on every node, and lists them once.
func (f *Front) listTokens(w http.ResponseWriter, r *http.Request) error {
	pages := gather[api.Token](f, r, func(*cluster.Peer) string { return r.URL.RequestURI() })
	var tokens []api.Token
	for _, page := range pages {
		tokens = append(tokens, page.Items...)
	}
	slices.SortFunc(tokens, func(a, b api.Token) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return reply(stamp(w, r), pages, api.Page[api.Token]{Items: slices.CompactFunc(tokens, func(a, b api.Token) bool { return a.ID == b.ID })})
}
