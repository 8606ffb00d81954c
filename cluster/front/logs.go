package front

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller/spec"
)

// entry is an event or an entry of the audit trail. Only its place in its log is read.
type entry struct {
	Seq  uint64
	Time time.Time
	text json.RawMessage
}

func (e *entry) UnmarshalJSON(data []byte) error {
	var place struct {
		Seq  uint64    `json:"seq"`
		Time time.Time `json:"time"`
	}
	err := json.Unmarshal(data, &place)
	*e = entry{place.Seq, place.Time, slices.Clone(data)}
	return err
}

func (e entry) MarshalJSON() ([]byte, error) { return e.text, nil }

// position is how far each node's log has been read. As a cursor it is like a.12_b.7,
// so a node that was down goes on from where it was, and no entry is lost or repeated.
type position map[string]uint64

func parsePosition(cursor string) (position, error) {
	at := position{}
	if cursor == "" {
		return at, nil
	}
	for part := range strings.SplitSeq(cursor, "_") {
		node, digits, _ := strings.Cut(part, ".")
		seq, err := strconv.ParseUint(digits, 10, 63)
		if _, twice := at[node]; err != nil || twice || spec.CheckName("node", node) != nil {
			return nil, api.Invalid("cursor", "%.64q is not the next of an earlier page", cursor)
		}
		at[node] = seq
	}
	return at, nil
}

func (p position) String() string {
	var parts []string
	for _, node := range slices.Sorted(maps.Keys(p)) {
		parts = append(parts, fmt.Sprintf("%s.%d", node, p[node]))
	}
	return strings.Join(parts, "_")
}

// listAudit asks every node about an ID, since the trail outlasts a sandbox's place in the directory.
func (f *Front) listAudit(w http.ResponseWriter, r *http.Request) error {
	if ref := r.URL.Query().Get("sandbox"); ref != "" && !spec.IsSandboxID(ref) {
		return f.toRef(w, r, ref)
	}
	return f.listLog(w, r)
}

// listLog merges the nodes' logs by time.
func (f *Front) listLog(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	at, err := parsePosition(query.Get("cursor"))
	if err != nil {
		return err
	}
	var wait api.Duration
	if query.Has("wait") {
		if wait, err = api.ParseDuration(query.Get("wait")); err != nil || time.Duration(wait) > api.MaxWait || len(query["wait"]) > 1 {
			query.Del("cursor")
			return f.toAny(w, rewritten(r, r.URL.Path+"?"+query.Encode(), nil), cluster.DoorAPI)
		}
	}
	target := func(peer *cluster.Peer, wait api.Duration) string {
		own := maps.Clone(query)
		if own.Del("wait"); wait > 0 {
			own.Set("wait", wait.String())
		}
		own.Set("cursor", strconv.FormatUint(at[peer.Name], 10))
		return r.URL.Path + "?" + own.Encode()
	}
	waiting, cancel := context.WithTimeout(r.Context(), time.Duration(wait))
	defer cancel()
	for {
		pages := gather[entry](f, r, func(peer *cluster.Peer) string { return target(peer, 0) })
		merged := mergeLogs(pages, at, pageSize(r))
		if len(merged.Items) > 0 || refusal(pages) != nil || waiting.Err() != nil {
			return reply(stamp(w, r), pages, merged)
		}
		awaitEntry(r.WithContext(waiting), pages, func(peer *cluster.Peer) string { return target(peer, wait) })
	}
}

// recheck is how soon a wait takes in a node that has joined or come back.
const recheck = 5 * time.Second

// awaitEntry returns when any node that answered may have a new entry.
func awaitEntry(r *http.Request, pages []nodePage[entry], target func(*cluster.Peer) string) {
	ctx, enough := context.WithTimeout(r.Context(), recheck)
	defer enough()
	var peers []*cluster.Peer
	for _, page := range pages {
		if !page.missing {
			peers = append(peers, page.peer)
		}
	}
	cluster.Each(peers, func(peer *cluster.Peer) (bool, error) {
		if page := fetch[entry](r.WithContext(ctx), peer, target(peer)); len(page.Items) > 0 || page.refused != nil {
			enough()
		}
		return true, nil
	})
	<-ctx.Done()
}

// mergeLogs takes the oldest entries, and moves at past them. Each node's stay in their
// own order, even if its clock went back.
func mergeLogs(pages []nodePage[entry], at position, size int) (merged api.Page[entry]) {
	left := make([][]entry, len(pages))
	for i, page := range pages {
		left[i] = page.Items
		if _, read := at[page.peer.Name]; !read {
			at[page.peer.Name] = 0 // so that a page always has a next
		}
	}
	for len(merged.Items) < size {
		oldest := -1
		for i, entries := range left {
			if len(entries) > 0 && (oldest < 0 || entries[0].Time.Before(left[oldest][0].Time)) {
				oldest = i
			}
		}
		if oldest < 0 {
			break
		}
		merged.Items = append(merged.Items, left[oldest][0])
		at[pages[oldest].peer.Name], left[oldest] = left[oldest][0].Seq, left[oldest][1:]
	}
	merged.Next = at.String()
	return merged
}
