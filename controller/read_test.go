package controller_test

import (
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestPagesSkipNothingWhenSandboxesGoBetweenThem(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, name := range []string{"a", "b", "c", "d"} {
			r.create(name, api.Settings{Labels: api.Labels{"third": map[string]string{"c": "yes"}[name]}})
		}
		filter := api.SandboxFilter{Labels: api.Labels{"third": ""}, Paging: api.Paging{Limit: 1}}
		first, err := r.List(r.ctx, filter)
		r.check(err)
		r.done(r.Remove(r.ctx, "a", ""))
		filter.Cursor = first.Next
		names := first.Items[0].Name
		for _, sandbox := range r.list(filter) {
			names += sandbox.Name
		}
		want(r, "the list", names, "abd")
	})
}

func FuzzCursor(f *testing.F) {
	for _, cursor := range []string{"1", "1-sb", "-1", "9223372036854775807", "99999999999999999999-x"} {
		f.Add(cursor)
	}
	f.Fuzz(func(t *testing.T, cursor string) {
		withRig(t, func(r *rig) {
			r.create("a", api.Settings{})
			_, listErr := r.List(r.ctx, api.SandboxFilter{Paging: api.Paging{Cursor: cursor}})
			_, eventsErr := r.Events(r.ctx, api.EventFilter{Paging: api.Paging{Cursor: cursor}}, 0)
			for _, err := range []error{listErr, eventsErr} {
				if err != nil {
					want(r, "the refusal", api.CodeOf(err), api.CodeInvalid)
				}
			}
		})
	})
}
