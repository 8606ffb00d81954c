package cli

import (
	"strings"
	"testing"
)

func TestASecretIsTheSameHoweverItWasSaved(t *testing.T) {
	for input, want := range map[string]string{
		"pa ss": "pa ss", "pa ss\n": "pa ss", "\uFEFFpa ss\r\n\r\n": "pa ss", "\npa ss\r": "pa ss", "\xff\xfep\x00\xe9\x00\r\x00\n\x00": "pé",
		"BEGIN\n key\nEND\n": "BEGIN\n key\nEND\n", "BEGIN\r\n key\r\nEND\r\n": "BEGIN\n key\nEND\n",
	} {
		if got, err := readSecret(strings.NewReader(input), false); err != nil || got != want {
			t.Errorf("%q: got %q, %v", input, got, err)
		}
	}
}

func TestADoubtfulSecretIsRefusedWithoutBeingShown(t *testing.T) {
	for input, want := range map[string]string{
		"": "is empty", " \r\n": "is empty", "hunter2 \r\n": "--raw", "\thunter2": "--raw", "hunter2\xff": "base64", strings.Repeat("hunter2", 1<<18): "over 1MiB",
	} {
		if _, err := readSecret(strings.NewReader(input), false); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.20q: got %v", input, err)
		}
	}
}

func FuzzASecretIsOnlyTidiedAndNeverWhenRaw(f *testing.F) {
	f.Add("\uFEFF a\r\nb ")
	f.Fuzz(func(t *testing.T, input string) {
		if got, err := readSecret(strings.NewReader(input), true); err == nil && got != input {
			t.Errorf("raw %q became %q", input, got)
		}
		tidy, err := tidySecret(input)
		if err == nil && strings.Join(strings.Fields(tidy), " ") != strings.Join(strings.Fields(input), " ") {
			t.Errorf("%q became %q", input, tidy)
		}
	})
}
