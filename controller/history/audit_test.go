package history

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store/storetest"
)

func readTrail(t *testing.T, trail *Trail) (all []api.AuditEntry) {
	t.Helper()
	for after := uint64(0); ; after = all[len(all)-1].Seq {
		page, err := trail.Read(t.Context(), api.AuditFilter{}, after, 7)
		if err != nil {
			t.Fatal(err)
		}
		if len(page.Items) == 0 {
			return all
		}
		all = append(all, page.Items...)
	}
}

func TestAFloodPushesOutOnlyItsOwnKindOfEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, _ := storetest.New(t)
		trail, _ := openTrail(db)
		trail.keep = 10
		first := api.AuditEntry{TokenID: "admin"}
		trail.Record(&first)
		for range auditSlack {
			trail.Record(&api.AuditEntry{TokenID: "tk1"})
			trail.Record(&api.AuditEntry{})
		}
		time.Sleep(time.Second)
		trail.Record(&api.AuditEntry{})
		first.Status = 200
		trail.Record(&first)
		if err := trail.db.Flush(t.Context()); err != nil || trail.Trim(t.Context()) != nil {
			t.Fatal("cannot trim", err)
		}

		all := readTrail(t, trail)
		if len(all) != 21 || all[0] != first || all[20].Skipped != auditSlack-strangersBurst {
			t.Errorf("%d entries are left: %+v", len(all), all)
		}
		time.Sleep(KeepAudit + time.Second)
		if err := trail.prune(t.Context()); err != nil || len(readTrail(t, trail)) != 0 {
			t.Errorf("entries outlast their time: %v", err)
		}
		reopened, _ := openTrail(trail.db)
		next := api.AuditEntry{TokenID: "admin"}
		if reopened.Record(&next); next.Seq != all[20].Seq+1 {
			t.Errorf("the number %d follows %d", next.Seq, all[20].Seq)
		}
	})
}
