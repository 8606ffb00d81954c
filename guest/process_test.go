package guest

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/guest/protocol"
)

func TestATailIsTheEndOfAllThatWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var kept tail
		var all []byte
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 2*maxTail), 1, 6).Draw(t, "writes") {
			part := bytes.Repeat([]byte{byte(i)}, size)
			_, _ = kept.Write(part)
			all = append(all, part...)
		}
		if len(kept) != min(len(all), maxTail) || !bytes.HasSuffix(all, kept) {
			t.Fatalf("it kept %d bytes of %d", len(kept), len(all))
		}
	})
}

func FuzzAReportIsBounded(f *testing.F) {
	for _, report := range []protocol.Report{{Length: 2}, {Length: 1 << 31}, {State: protocol.State{Phase: 9}}} {
		message, _ := protocol.Append(nil, report)
		f.Add(append(message, "ab"...))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		var news News
		err := news.read(bytes.NewReader(answer))
		if len(news.Output) > protocol.MaxBacklog || err == nil && (news.State.Phase > protocol.PhaseExited || !bytes.Contains(answer, news.Output)) {
			t.Errorf("got %+v with %d bytes", news.Report, len(news.Output))
		}
	})
}
