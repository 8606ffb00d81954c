package cli

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzOutputIsPrintableAndJSONLosesNothing(f *testing.F) {
	for _, seed := range []string{"plain é 😀", "\x1b]0;title\a", "\u202e\u009b\x7f", "\U000E0041", "\xff\"", "a\r\nb\t"} {
		f.Add(seed)
	}
	unprintable := func(r rune) bool { return !unicode.IsGraphic(r) }
	f.Fuzz(func(t *testing.T, text string) {
		shown := printable(text)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, unprintable) || printable(shown) != shown {
			t.Errorf("%q is shown as %q", text, shown)
		}
		var line strings.Builder
		var back string
		if err := writeJSON(&line, text, ""); err != nil || json.Unmarshal([]byte(line.String()), &back) != nil ||
			utf8.ValidString(text) && back != text || strings.ContainsFunc(strings.TrimSuffix(line.String(), "\n"), unprintable) {
			t.Errorf("%q is written as %q, %v", text, line.String(), err)
		}
	})
}

func TestAShellReadsAShownCommandAsItWas(t *testing.T) {
	args := []string{"plain", "", "two words", "it's", `"$HOME"`, "*", "a;b", "~", "é"}
	got, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+shellWords(args)).Output()
	if want := strings.Join(args, "\n") + "\n"; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}
