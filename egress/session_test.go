package egress_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/policy"
)

func TestACallOfAnEndedSessionCannotUndoTheNextOnesPolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// So many that the call is still running when the next session starts.
	all := make([]control.Sandbox, 30000)
	for i := range all {
		all[i] = control.Sandbox{ID: fmt.Sprint("id", i), Address: netip.AddrFrom4([4]byte{10, 88, byte(1 + i>>8), byte(i)}), Policy: everywhere}
	}
	known := func(client *control.Client, id string) func() bool {
		return func() bool {
			_, err := client.Log(t.Context(), id)
			return err == nil
		}
	}
	go func() { _ = r.client.Replace(t.Context(), all) }()
	eventually(t, "the call has begun", known(r.client, all[0].ID))

	client := try(control.Dial(t.Context(), r.socket, r.hold))(t)
	defer client.Close()
	closed := control.Sandbox{ID: all[len(all)-2].ID, Address: all[len(all)-2].Address}
	must(t, client.Put(t.Context(), closed))
	eventually(t, "the call has ended", known(client, all[len(all)-1].ID))
	if verdict := try(client.Check(t.Context(), closed.ID, policy.Flow{Protocol: policy.DNS, Name: "example.com"}))(t); verdict.Action != policy.Deny {
		t.Errorf("got %+v", verdict)
	}
}
