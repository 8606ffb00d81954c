package account

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	passwdFile = `root:x:0:0:root:/root:/bin/bash
# a comment
broken:x:many:1::/:
short:x:7:8
huge:x:4294967296:0::/:
app:x:1000:1000:App,,,:/home/app:/bin/sh
app:x:1001:1001::/second:
`
	groupFile = `root:x:0:
staff:x:50:other,app
apps:x:60:application
app:x:1000:app
`
)

func rootWith(t *testing.T, passwd, group string) string {
	t.Helper()
	root := t.TempDir()
	err := cmp.Or(os.Mkdir(root+"/etc", 0o700),
		os.WriteFile(root+"/etc/passwd", []byte(passwd), 0o600), os.WriteFile(root+"/etc/group", []byte(group), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func describe(user User, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d:%d %v %s", user.UID, user.GID, user.Groups, user.Home)
}

func TestUsersAreResolvedAsContainerRuntimesDo(t *testing.T) {
	fromWindows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", " \r\n\r\n") }
	for _, root := range []string{rootWith(t, passwdFile, groupFile), rootWith(t, fromWindows(passwdFile), fromWindows(groupFile))} {
		for spec, want := range map[string]string{
			"":           "0:0 [0] /root",
			"app":        "1000:1000 [50 1000] /home/app",
			"app\r":      "1000:1000 [50 1000] /home/app",
			"1000":       "1000:1000 [50 1000] /home/app",
			"app:staff":  "1000:50 [50] /home/app",
			"1000:77":    "1000:77 [77] /home/app",
			":staff":     "0:50 [50] /root",
			"4242":       "4242:0 [0] /",
			"short":      "7:8 [8] /",
			"App":        `there is no user "App"`,
			"broken":     `there is no user "broken"`,
			"huge":       `there is no user "huge"`,
			"4294967296": `there is no user "4294967296"`,
			"-1":         `there is no user "-1"`,
			"app:none":   `there is no group "none"`,
		} {
			if got := describe(Lookup(root, spec)); !strings.HasPrefix(got, want) {
				t.Errorf("%q: got %s, want %s", spec, got, want)
			}
		}
	}
}

func TestAnImageNeedsNoTables(t *testing.T) {
	for spec, want := range map[string]string{"": "0:0 [0] /", "root:root": "0:0 [0] /", "5:6": "5:6 [6] /"} {
		if got := describe(Lookup(t.TempDir(), spec)); got != want {
			t.Errorf("%q: got %s, want %s", spec, got, want)
		}
	}
}

func TestATableThatIsHugeOrAFIFOIsRefused(t *testing.T) {
	huge, fifo := rootWith(t, "", ""), rootWith(t, "", "")
	if err := cmp.Or(os.Truncate(huge+"/etc/group", maxTable+1), os.Remove(fifo+"/etc/passwd"), syscall.Mkfifo(fifo+"/etc/passwd", 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, root := range []string{huge, fifo} {
		if got := describe(Lookup(root, "")); !strings.Contains(got, "must be a regular file of at most 4 MiB") {
			t.Errorf("got %s", got)
		}
	}
}

func FuzzANameNeverBecomesAnotherUser(f *testing.F) {
	f.Add(passwdFile, groupFile, "app", "")
	f.Add(passwdFile, groupFile, "4242", "staff")
	f.Add("\uFEFF:::\r\nx::1:\n", "x::2:x,,x", "x", "")
	f.Fuzz(func(t *testing.T, passwd, groups, name, group string) {
		user, err := resolve(passwd, groups, name, group)
		if err != nil {
			return
		}
		if uid, numeric := parseID(cmp.Or(name, "0")); numeric && user.UID != uid || !numeric && name != "root" && user.Name != name {
			t.Errorf("%q became %+v", name, user)
		}
		if min(user.UID, user.GID) < 0 || max(user.UID, user.GID) > math.MaxInt32 || user.Home == "" || !slices.Contains(user.Groups, uint32(user.GID)) {
			t.Errorf("got %+v", user)
		}
	})
}
