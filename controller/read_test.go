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
