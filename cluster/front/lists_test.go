package front

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

func TestPagesOfMergedSandboxesAreTheWholeListInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, size := make([][]api.Sandbox, 3), rapid.IntRange(1, 5).Draw(t, "size")
		var want, got []string
		for i, node := range rapid.SliceOfN(rapid.IntRange(0, 2), 0, 20).Draw(t, "nodes") {
			// Pairs are made at the same instant.
			sandbox := api.Sandbox{ID: fmt.Sprintf("sb%02d", i), CreatedAt: time.Unix(int64(1+i/2), 0)}
			nodes[node], want = append(nodes[node], sandbox), append(want, sandbox.ID)
		}
		for cursor, more := "", true; more; more = cursor != "" {
			after, _ := controller.ParseCursor(cursor)
			pages := make([]nodePage[api.Sandbox], len(nodes))
			for i, all := range nodes {
				page := &pages[i].Page
				page.Items = slices.DeleteFunc(slices.Clone(all), func(s api.Sandbox) bool { return controller.CursorOf(s).Compare(after) <= 0 })
				if len(page.Items) > size {
					page.Items, page.Next = page.Items[:size], controller.CursorOf(page.Items[size-1]).String()
				}
			}
			merged := mergeSandboxes(pages, size)
			for _, sandbox := range merged.Items {
				got = append(got, sandbox.ID)
			}
			if cursor = merged.Next; cursor != "" && len(merged.Items) != size || len(got) > len(want) {
				t.Fatalf("a page has %d of %d, after %v", len(merged.Items), size, got)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestMergedLogsLoseAndRepeatNothingThroughOutagesAndBadClocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		logs, size := map[string][]entry{"a": nil, "b-2": nil, "c": nil}, rapid.IntRange(1, 4).Draw(t, "size")
		names := slices.Sorted(maps.Keys(logs))
		for _, name := range names {
			for i, second := range rapid.SliceOfN(rapid.Int64Range(0, 9), 0, 8).Draw(t, "times") {
				logs[name] = append(logs[name], entry{Seq: uint64(i + 1), Time: time.Unix(second, 0), text: []byte(name)})
			}
		}
		seen, cursor := map[string]int{}, ""
		for round := range 40 {
			at, err := parsePosition(cursor)
			if err != nil {
				t.Fatal(err)
			}
			var pages []nodePage[entry]
			for _, name := range names {
				page := nodePage[entry]{peer: &cluster.Peer{Name: name}, missing: round < 10 && rapid.Bool().Draw(t, "down")}
				if rest := logs[name][at[name]:]; !page.missing {
					page.Items = rest[:min(size, len(rest))]
				}
				pages = append(pages, page)
			}
			merged := mergeLogs(pages, at, size)
			for _, e := range merged.Items {
				if seen[string(e.text)]++; e.Seq != uint64(seen[string(e.text)]) || len(merged.Items) > size {
					t.Fatalf("after %v came %+v", seen, merged.Items)
				}
			}
			cursor = merged.Next
		}
		for name, log := range logs {
			if seen[name] != len(log) {
				t.Fatalf("%d of the %d entries of %s came", seen[name], len(log), name)
			}
		}
	})
}

func FuzzPosition(f *testing.F) {
	f.Add("a.12_b-2.0")
	f.Fuzz(func(t *testing.T, cursor string) {
		at, err := parsePosition(cursor)
		if again, _ := parsePosition(at.String()); err == nil && !maps.Equal(at, again) {
			t.Fatalf("%q gave %v, and then %v", cursor, at, again)
		}
	})
}

func FuzzHandleOfHost(f *testing.F) {
	f.Add("80-Web.box.test:8080")
	f.Add("shop.example.com.")
	front := &Front{config: Config{Domain: "box.test"}}
	f.Fuzz(func(t *testing.T, host string) {
		// A handle is sent on in a header, after a space.
		for _, c := range []byte(front.handleOfHost(host)) {
			if c <= ' ' || c > '~' {
				t.Fatalf("%q gave %q", host, front.handleOfHost(host))
			}
		}
	})
}
