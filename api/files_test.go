package api_test

import (
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestFileModesAreOctal(t *testing.T) {
	for text, want := range map[string]string{"644": "0644", "0755\n": "0755", "7777": "7777", "0": "0000", "": "", "8": "", "10000": "", "-1": "", "rwx": ""} {
		var mode api.FileMode
		if err := mode.UnmarshalText([]byte(text)); (err != nil) != (want == "") || err == nil && mode.String() != want {
			t.Errorf("%q: got %s, %v", text, mode, err)
		}
	}
}

func FuzzFileModeReadsWhatItWrites(f *testing.F) {
	f.Add("4755")
	f.Fuzz(func(t *testing.T, text string) {
		var mode, again api.FileMode
		if mode.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalText([]byte(mode.String())); err != nil || again != mode || mode > 0o7777 {
			t.Errorf("%q became %s, then %s, %v", text, mode, again, err)
		}
	})
}
