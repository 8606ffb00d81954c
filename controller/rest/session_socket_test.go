package rest

import (
	"testing"

	"github.com/coder/websocket"

	"github.com/rouse-vm/rouse/api"
)

func FuzzASessionQueuesOnlyValidMessages(f *testing.F) {
	for _, message := range []string{
		`{"type":"eof"}`, `{"type":"signal","signal":"int"}`, `{"type":"signal"}`, `{"type":"resize"}`, `{"type":"exit"}`,
		`{"type":"resize","window":{"columns":70000}}`, `{"type":"resize","window":{"rows":1}}`, `null`, ``,
	} {
		f.Add([]byte(message), false)
	}
	f.Add([]byte{}, true)
	f.Fuzz(func(t *testing.T, data []byte, binary bool) {
		p := &socket{input: make(chan []byte, 2), controls: make(chan control, 2)}
		kind := websocket.MessageText
		if binary {
			kind = websocket.MessageBinary
		}
		err := p.take(kind, data)
		if queued := len(p.input) + len(p.controls); err == nil && queued != 1 || err != nil && (queued != 0 || api.CodeOf(err) == "") {
			t.Fatalf("%d were queued, with the error %v", queued, err)
		}
		if binary && err == nil && <-p.input == nil {
			t.Error("input was taken for its end")
		}
	})
}
