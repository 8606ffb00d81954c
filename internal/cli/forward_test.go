package cli

import (
	"fmt"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestAForwardsLocalPortIsTheSameUnlessGiven(t *testing.T) {
	for text, want := range map[string][2]uint16{"80": {80, 80}, "1:65535": {1, 65535}, ":80": {0, 80}, "0 : 80": {0, 80}} {
		if local, port, err := parseForward(text); err != nil || [2]uint16{local, port} != want {
			t.Errorf("%q: got %d:%d, %v", text, local, port, err)
		}
	}
}

func FuzzForward(f *testing.F) {
	f.Add("8080:80")
	f.Add("127.0.0.1:1:2")
	f.Fuzz(func(t *testing.T, text string) {
		local, port, err := parseForward(text)
		if err != nil {
			return
		}
		if l, p, err := parseForward(fmt.Sprintf("%d:%d", local, port)); err != nil || l != local || p != port {
			t.Errorf("%q became %d:%d, and then %d:%d, %v", text, local, port, l, p, err)
		}
	})
}

func TestSSHConfigTakesOnlyPlainWordsFromAServer(t *testing.T) {
	const key = "ssh-ed25519 AAAA+/=="
	if _, err := sshConfigFor(api.TunnelTarget{ID: "sb1", Name: "my-box", SSHHostKey: key}); err != nil {
		t.Error(err)
	}
	for _, odd := range []string{"a b", "a\n", "$(id)", "-oX", "%h", "*", `a"`} {
		for _, target := range []api.TunnelTarget{{ID: odd, SSHHostKey: key}, {ID: "sb1", Name: odd, SSHHostKey: key}, {ID: "sb1", SSHHostKey: key + odd}} {
			if config, err := sshConfigFor(target); err == nil {
				t.Errorf("%q gave:\n%s", target, config)
			}
		}
	}
}
