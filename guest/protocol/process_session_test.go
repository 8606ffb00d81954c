package protocol

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func outputFrame(kind Output, payload []byte) []byte {
	return SealOutput(append(make([]byte, OutputHeader), payload...), kind)
}

func TestASessionArrivesWholeOrIsAnError(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var session []byte
		sent := map[Output][]byte{}
		for _, payload := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 1, 300)).Draw(t, "payloads") {
			kind := rapid.SampledFrom([]Output{OutputStdout, OutputStderr}).Draw(t, "kind")
			session, sent[kind] = append(session, outputFrame(kind, payload)...), append(sent[kind], payload...)
		}
		exit := rapid.Make[Exit]().Draw(t, "exit")
		session = append(session, exit.Frame()...)

		var stdout, stderr bytes.Buffer
		got, err := CopyOutput(&stdout, &stderr, iotest.OneByteReader(bytes.NewReader(session)))
		if err != nil || got != exit || !bytes.Equal(stdout.Bytes(), sent[OutputStdout]) || !bytes.Equal(stderr.Bytes(), sent[OutputStderr]) {
			t.Fatalf("got %+v, %v, %q and %q", got, err, &stdout, &stderr)
		}
		cut := session[:rapid.IntRange(0, len(session)-1).Draw(t, "cut")]
		if _, err := CopyOutput(io.Discard, io.Discard, bytes.NewReader(cut)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a cut session gave %v", err)
		}
	})
}

func FuzzOutputIsNeverInvented(f *testing.F) {
	f.Add(slices.Concat(outputFrame(OutputStdout, []byte("a")), outputFrame(OutputStderr, []byte("b")), Exit{Code: 7}.Frame()))
	f.Add([]byte{1, 0xff, 0xff})
	f.Add([]byte{3, 1, 0, 7})
	f.Add([]byte{9, 0, 0})
	f.Fuzz(func(t *testing.T, session []byte) {
		var output bytes.Buffer
		exit, err := CopyOutput(&output, &output, bytes.NewReader(session))
		if output.Len() > len(session) || errors.Is(err, io.EOF) || err == nil && !bytes.Contains(session, []byte{exit.Code, exit.Signal}) {
			t.Errorf("got %+v, %v and %d bytes", exit, err, output.Len())
		}
	})
}
