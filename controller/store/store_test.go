package store_test

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"

	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/controller/store/storetest"
)

const numbers = store.Table[float64]("numbers")

var quiet = slog.New(slog.DiscardHandler)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCommitted(t *testing.T, db *store.DB, want int) {
	t.Helper()
	if got, err := numbers.Count(db); got != want || err != nil {
		t.Fatalf("%d rows are committed, want %d: %v", got, want, err)
	}
}

func TestReadsSeeEveryWriteWhetherOrNotItIsCommitted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := store.Open(path, quiet)
	check(t, err)
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]float64{}
	for i := range 400 {
		key := string(rune('a' + random.IntN(5)))
		switch action := random.IntN(20); {
		case action == 0:
			check(t, db.Close())
			db, err = store.Open(path, quiet)
			check(t, err)
		case action < 4:
			db.Hurry()
		case action < 10:
			db.Write(numbers.Delete(key))
			delete(model, key)
		default:
			db.Write(numbers.Put(key, -1), numbers.Put(key, float64(i)))
			model[key] = float64(i)
		}
		var want []float64
		for _, key := range slices.Sorted(maps.Keys(model)) {
			want = append(want, model[key])
		}
		all, allErr := numbers.All(db)
		value, found, err := numbers.Get(db, key)
		check(t, errors.Join(allErr, err))
		if _, exists := model[key]; !slices.Equal(all, want) || value != model[key] || found != exists {
			t.Fatalf("step %d: got %v and %s=%v, want %v", i, all, key, value, model)
		}
	}
	check(t, db.Close())
}

func TestAWriteThatNobodyWaitsForIsCommittedAfterALull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, _ := storetest.New(t)
		db.Write(numbers.Put("a", 1))
		time.Sleep(400 * time.Millisecond)
		wantCommitted(t, db, 0)
		<-db.Committed()
		wantCommitted(t, db, 1)
	})
}

func TestWritesMadeTogetherAreNeverCommittedApart(t *testing.T) {
	db, _ := storetest.New(t)
	db.Together(func() {
		db.Write(numbers.Put("a", 1))
		db.Hurry()
		time.Sleep(50 * time.Millisecond)
		wantCommitted(t, db, 0)
		db.Write(numbers.Put("b", 2))
	})
	check(t, db.Flush(t.Context()))
	wantCommitted(t, db, 2)
}

func TestAFailedCommitLosesNothing(t *testing.T) {
	db, _ := storetest.New(t)
	db.Write(numbers.Put("good", 1), numbers.Put("bad", math.NaN()))
	if err := db.Flush(t.Context()); err == nil {
		t.Fatal("a row that cannot be encoded was committed")
	}
	wantCommitted(t, db, 0)
	db.Write(numbers.Put("bad", 2))
	check(t, db.Flush(t.Context()))
	wantCommitted(t, db, 2)

	if _, _, err := store.Table[string](numbers).Get(db, "good"); err == nil || !strings.Contains(err.Error(), `"good" of numbers is damaged`) {
		t.Errorf("a row of another type gave %v", err)
	}
}

func TestADatabaseThatIsInUseOrNewerIsRefusedUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, path := storetest.New(t)
		if _, err := store.Open(path, quiet); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("a second open gave %v", err)
		}
	})

	path := filepath.Join(t.TempDir(), "newer")
	bolt, err := bbolt.Open(path, 0o600, nil)
	check(t, err)
	check(t, bolt.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte("meta"))
		check(t, err)
		return meta.Put([]byte("format"), []byte("99"))
	}))
	check(t, bolt.Close())
	before, _ := os.ReadFile(path)
	_, err = store.Open(path, quiet)
	if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), "upgrade Rouse") || !bytes.Equal(before, after) {
		t.Errorf("a newer database gave %v", err)
	}
}
