package protocol

import "testing"

func TestSignalsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int{
		"TERM": 15, "sigKill\r": 9, "2": 2, "SIGWINCH": 28, "SYS": 31, "RTMIN": 34, "SIGRTMIN+3": 37, "RTMAX-1": 63, "64": 64,
		"": 0, "SIG": 0, "0": 0, "65": 0, "-9": 0, "271": 0, "RTMIN-1": 0, "RTMAX+1": 0, "TERMINATE": 0,
	} {
		if got, err := ParseSignal(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("%q: got %d, %v, want %d", text, got, err, want)
		}
	}
}

func FuzzASignalsNameReadsBack(f *testing.F) {
	for _, text := range []string{"hup", "32", "RTMAX", "SIGRTMIN+30", "+1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		number, err := ParseSignal(text)
		if err != nil {
			return
		}
		if again, err := ParseSignal(SignalName(number)); err != nil || again != number || number < 1 || number > lastSignal {
			t.Errorf("%q is %d, which reads back as %d, %v", text, number, again, err)
		}
	})
}
