package journal

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func TestALogHoldsTheEndOfAllThatWasWritten(t *testing.T) {
	all := make([]byte, 4*maxLog)
	_, _ = rand.NewChaCha8([32]byte{}).Read(all)
	b := newBook(t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		b.drop("p")
		r, end := &record{Process: api.Process{ID: "p"}}, int64(0)
		sizes := rapid.OneOf(rapid.Int64Range(1, maxLog), rapid.Int64Range(maxLog-2, maxLog))
		for _, size := range rapid.SliceOfN(sizes, 1, 4).Draw(t, "writes") {
			if err := b.appendLog(r, all[end:end+size]); err != nil {
				t.Fatal(err)
			}
			end += size
		}
		from := rapid.Int64Range(0, end).Draw(t, "from")
		if got, err := b.readLog(r, from); err != nil || !bytes.Equal(got, all[max(from, end-maxLog):end]) {
			t.Fatalf("got %d bytes, %v", len(got), err)
		}
		if info, err := os.Stat(logPath(b.dir, "p")); err != nil || info.Size() > maxLog {
			t.Fatalf("its file: %v, %v", info, err)
		}
	})
}

func TestATailHasThatManyLines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, count := rapid.StringMatching("[a\n]*").Draw(t, "text"), rapid.IntRange(1, 9).Draw(t, "count")
		lines := slices.Collect(strings.Lines(text))
		if got, want := lastLines([]byte(text), count), strings.Join(lines[max(0, len(lines)-count):], ""); string(got) != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestDroppedOutputIsMarked(t *testing.T) {
	b, r := newBook(t.TempDir()), &record{Cursor: 2}
	if err := b.appendNews(r, guest.News{Report: protocol.Report{Offset: 9}, Output: []byte("end")}); err != nil {
		t.Fatal(err)
	}
	if got, err := b.readLog(r, 0); err != nil || string(got) != "\n[rouse] 7 bytes of output were dropped\nend" || r.Cursor != 12 {
		t.Errorf("got %q, %v at %d", got, err, r.Cursor)
	}
}

func FuzzAnEndedProcessStaysEnded(f *testing.F) {
	f.Add([]byte(`[{"Phase":1,"PID":5},{"Phase":3,"Exit":{"Code":137,"Signal":9}},{"Phase":1}]`))
	f.Add([]byte(`[{"Phase":2,"Started":-1,"Ended":9223372036854775807},{},{"Phase":1}]`))
	f.Fuzz(func(t *testing.T, reports []byte) {
		var states []protocol.State
		_ = json.Unmarshal(reports, &states)
		r := record{Process: api.Process{ID: "p", Status: api.ProcessRunning}}
		for _, state := range states {
			before := r.Status
			r.update(state)
			if _, err := json.Marshal(r); err != nil || before.Ended() && r.Status != before || (r.ExitCode != nil) != (r.Status == api.ProcessExited) {
				t.Fatalf("%+v took it from %s to %+v: %v", state, before, r, err)
			}
		}
	})
}
