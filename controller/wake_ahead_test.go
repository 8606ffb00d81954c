package controller_test

import (
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestAGuestThatCannotResumeForARequestFails(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.park("a")
		r.driver.failAt(errInjected, "Resume")
		if lease, err := r.Admit(r.ctx, "a", true); err == nil {
			lease.Release()
		}
		time.Sleep(time.Second)
		r.wantText(r.wantStatus("a", api.StatusFailed).Reason, errInjected.Error())
		r.driver.failAt(nil)
		r.wantAnswer("a", api.DepthCold)
	})
}
