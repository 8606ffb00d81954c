package gvisor

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
)

func TestAnUnusableMemoryImageGivesAColdBootThatSaysWhy(t *testing.T) {
	rewrite := func(name string, change func([]byte) []byte) func(*Runtime, driver.Folder) {
		return func(_ *Runtime, f driver.Folder) {
			whole, err := os.ReadFile(f.Path(name))
			must(t, errors.Join(err, os.Remove(f.Path(name)), os.WriteFile(f.Path(name), change(whole), 0o600)))
		}
	}
	halve := func(b []byte) []byte { return b[:len(b)/2] }
	spoil := func(b []byte) []byte { return append(halve(b), bytes.Repeat([]byte{0xff}, len(b)-len(b)/2)...) }
	for _, test := range []struct {
		name, reason string
		damage       func(*Runtime, driver.Folder)
	}{
		{"truncated pages", "truncated", rewrite(keeper.PagesFile, halve)},
		{"spoilt state", "damaged", rewrite(keeper.StateFile, spoil)},
		{"spoilt index", "damaged", rewrite(keeper.IndexFile, spoil)},
		{"missing file", "missing", func(_ *Runtime, f driver.Folder) { must(t, os.Remove(f.Path(keeper.IndexFile))) }},
		{"another CPU", "saved on a CPU", func(r *Runtime, _ driver.Folder) { r.cpu = "other" }},
		{"another runsc", "saved by runsc", func(r *Runtime, _ driver.Folder) { r.release = "release-20990101.0" }},
	} {
		t.Run(test.name, func(t *testing.T) {
			r, b := running(t)
			b.Shell("echo kept > /file")
			b.Park()
			b.Driver.MakeRoom(0)
			test.damage(r, b.Folder())
			if reason := b.Start(api.DepthCold).ColdReason; !strings.Contains(reason, test.reason) {
				t.Errorf("the reason is %q, want %q in it", reason, test.reason)
			}
			b.Expect("cat /file", "kept")
		})
	}
}

func TestOpenFilesOfEveryKindSurviveAPark(t *testing.T) {
	_, b := running(t)
	b.Shell(`mkfifo /fifo; echo held > /gone; mkdir /dir; cd /dir
(exec 3< /gone 4<> /fifo; rm /gone; rmdir /dir; read -r _ <&4; cat <&3 > /out) > /dev/null 2>&1 &
while [ -e /dir ]; do sleep 0.05; done`)
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect("echo > /fifo; until [ -s /out ]; do sleep 0.05; done; cat /out", "held")
}

func TestARunscThatIsTooOldOrNoneIsRefusedWithTheWayToGetOne(t *testing.T) {
	for version, want := range map[string]string{
		"runsc version release-20221219.0": `is "runsc version release-20221219.0"`,
		"runsc version 0.0~20221219.0":     `is "runsc version 0.0~20221219.0"`,
		"":                                 "no such file",
	} {
		path := filepath.Join(t.TempDir(), "runsc")
		if version != "" {
			must(t, os.WriteFile(path, []byte("#!/bin/sh\necho '"+version+"'\n"), 0o700))
		}
		_, err := New(Config{Runsc: path}).Open(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "rouse setup --gvisor") {
			t.Errorf("%q gave %v", version, err)
		}
	}
}
