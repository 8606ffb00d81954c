package agent

import (
	"strings"
	"testing"
)

// FuzzHosts checks that a rename leaves no trace of the old name, and keeps the user's lines.
func FuzzHosts(f *testing.F) {
	f.Add("10.0.0.9 db\r\n# mine")
	f.Add("")
	f.Fuzz(func(t *testing.T, theirs string) {
		direct := withHostname(theirs, "child")
		if renamed := withHostname(withHostname(theirs, "parent"), "child"); renamed != direct {
			t.Errorf("renamed it is %q, and directly %q", renamed, direct)
		}
		if !strings.Contains(theirs, hostsTag) && !strings.HasSuffix(direct, theirs) {
			t.Errorf("%q lost lines of %q", direct, theirs)
		}
	})
}
