package history

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store/storetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T) *Log {
	t.Helper()
	db, _ := storetest.New(t)
	log, err := Open(db)
	check(t, err)
	return log
}

// wantPage compares a page's numbers and its cursor, written as "1 3 >3".
func wantPage(t *testing.T, log *Log, sandboxID string, after uint64, wait time.Duration, want string) {
	t.Helper()
	page, err := log.Events(t.Context(), sandboxID, after, 3, wait)
	check(t, err)
	var got strings.Builder
	for _, event := range page.Items {
		fmt.Fprint(&got, event.Seq, " ")
	}
	if got.WriteString(">" + page.Next); got.String() != want {
		t.Errorf("the page of %q after %d is %s, want %s", sandboxID, after, &got, want)
	}
}

func TestEventsArePagedFilteredAndAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newLog(t)
		for id := range strings.FieldsSeq("a b a a b a") {
			log.Record(api.Event{SandboxID: id})
		}
		wantPage(t, log, "", 0, 0, "1 2 3 >3")
		wantPage(t, log, "a", 0, 0, "1 3 4 >4")
		wantPage(t, log, "a", 4, 0, "6 >6")
		wantPage(t, log, "b", 5, time.Minute, ">5")
		time.AfterFunc(time.Second, func() { log.Record(api.Event{SandboxID: "a"}) })
		time.AfterFunc(time.Minute, func() { log.Record(api.Event{SandboxID: "b"}) })
		wantPage(t, log, "b", 5, time.Hour, "8 >8")
	})
}

func TestNoCursorIsUsedTwiceEvenAfterAllIsPruned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newLog(t)
		log.Record(api.Event{SandboxID: "a"})
		time.Sleep(KeepEvents + time.Second)
		check(t, log.Prune(t.Context()))
		if left, err := bySandbox.Count(log.db); left != 0 || err != nil {
			t.Errorf("the index has %d rows: %v", left, err)
		}
		log, err := Open(log.db)
		check(t, err)
		log.Record(api.Event{SandboxID: "a"})
		wantPage(t, log, "", 0, 0, "2 >2")
	})
}

func TestPastTheirNumberTheOldestGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newLog(t)
		for range pruneStep + 10 {
			log.Record(api.Event{SandboxID: "a"})
		}
		check(t, log.db.Flush(t.Context()))
		check(t, pruneOldest(t.Context(), log.db, events, 2, func(api.Event) bool { return false },
			func(key string, _ api.Event) { log.db.Write(events.Delete(key)) }))
		wantPage(t, log, "", 0, 0, "5009 5010 >5010")
	})
}

func TestAKeyStandsForOneRequestForADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newLog(t)
		op := api.Operation{ID: NewOperationID(), Status: api.OperationRunning}
		log.db.Write(Changes(op)...)
		call := NewCall("key", api.OperationPark, "a", api.ParkRequest{})
		log.Remember(call, op.ID)
		for _, other := range []Call{
			NewCall("key", api.OperationWake, "a", api.ParkRequest{}), NewCall("key", api.OperationPark, "b", api.ParkRequest{}),
			NewCall("key", api.OperationPark, "a", api.ParkRequest{NoMemory: true}), NewCall(strings.Repeat("k", 256), api.OperationPark, "a", api.ParkRequest{}),
		} {
			if _, _, err := log.Earlier(other); api.CodeOf(err) != api.CodeInvalid {
				t.Errorf("%+v gave %v", other, err)
			}
		}
		for _, kept := range []bool{true, false} {
			time.Sleep(KeepKeys * 3 / 4)
			check(t, log.Prune(t.Context()))
			if earlier, found, err := log.Earlier(call); found != kept || (earlier.ID == op.ID) != kept || err != nil {
				t.Errorf("got %+v, %v, want it kept: %v", earlier, err, kept)
			}
		}

		time.Sleep(2 * KeepOperations)
		check(t, log.Prune(t.Context()))
		if unfinished, err := log.Unfinished(); len(unfinished) != 1 || err != nil {
			t.Errorf("an operation that has not ended was pruned: %v", err)
		}
	})
}
