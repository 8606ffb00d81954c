package process

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/guest/protocol"
)

func TestABacklogHoldsTheEndOfAllThatWasWritten(t *testing.T) {
	all := make([]byte, 12*protocol.MaxBacklog)
	_, _ = rand.NewChaCha8([32]byte{}).Read(all)
	sizes := rapid.OneOf(rapid.IntRange(0, 2*protocol.MaxBacklog), rapid.IntRange(protocol.MaxBacklog-1, protocol.MaxBacklog+1))
	rapid.Check(t, func(t *rapid.T) {
		var b backlog
		end := 0
		for _, size := range rapid.SliceOfN(sizes, 1, 6).Draw(t, "writes") {
			b.write(all[end : end+size])
			end += size
			offset := rapid.IntRange(0, end+1).Draw(t, "offset")
			want := min(max(offset, end-protocol.MaxBacklog), end)
			if start, got := b.since(uint64(offset)); start != uint64(want) || !bytes.Equal(got, all[want:end]) {
				t.Fatalf("got %d bytes from %d, want %d from %d", len(got), start, end-want, want)
			}
		}
	})
}
