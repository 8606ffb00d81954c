package controller_test

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/internal/snapfile"
)

func TestARunningSandboxFaresByHowTheServerEnded(t *testing.T) {
	for name, c := range map[string]struct {
		end    func(*rig)
		status api.Status
		wake   api.Depth
	}{
		"stop":          {func(r *rig) { r.stop(); r.check(r.start()) }, api.StatusParked, api.DepthMemory},
		"crash":         {func(r *rig) { r.crash(true) }, api.StatusRunning, ""},
		"with its VM":   {func(r *rig) { r.crash(false) }, api.StatusFailed, api.DepthCold},
		"with its host": {func(r *rig) { r.config.HostBoot = "second"; r.crash(false) }, api.StatusParked, api.DepthCold},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.create("a", api.Settings{IdleTTL: duration(time.Minute)})
				r.write("a", "/note", "kept")
				c.end(r)
				r.wantStatus("a", c.status)
				r.wantAnswer("a", c.wake)
				want(r, "the note", r.read("a", "/note"), "kept")
				time.Sleep(61 * time.Second)
				r.wantStatus("a", api.StatusParked)
			})
		})
	}
}

func TestAWakeThatWasNotYetRecordedIsAdopted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.park("a")
		r.wantAnswer("a", api.DepthMemory)
		r.crash(true)
		r.wantAnswer("a", "")
		want(r, "the number of requests that it remembers", r.memory("a").requests, 2)
	})
}

func TestACreateThatARestartCutIsFailed(t *testing.T) {
	withRig(t, func(r *rig) {
		op, err := r.Create(r.ctx, request("a", api.Settings{Hooks: api.Hooks{OnBoot: hook("slow")}}), "")
		time.Sleep(time.Second)
		r.crash(true)
		want(r, "the outcome", r.ended(op, err).Error.Code, api.CodeUnavailable)
		r.wantText(r.wantStatus("a", api.StatusFailed).Reason, "being created")
		r.wake("a")
	})
}

func TestAnImportThatARestartCutNeverBootsWithoutItsFiles(t *testing.T) {
	text := func(text string) func(io.Writer) error {
		return func(w io.Writer) error { _, err := io.WriteString(w, text); return err }
	}
	var archive bytes.Buffer
	manifest := snapfile.Manifest{Sandbox: "a", Settings: api.Settings{Memory: size}, ImageConfig: api.ImageConfig{Cmd: []string{"app"}}}
	if err := snapfile.Write(&archive, manifest, text(`{"/note": "kept"}`), text("image")); err != nil {
		t.Fatal(err)
	}
	outcomes := map[bool]bool{}
	for steps := range time.Duration(12) {
		withRig(t, func(r *rig) {
			_, err := r.ImportSnapshot(r.ctx, api.ImportRequest{}, bytes.NewReader(archive.Bytes()))
			r.check(err)
			time.Sleep(steps*stepTime + stepTime/2)
			r.crash(true)
			if _, err = r.send("a"); err == nil {
				want(r, "the note", r.read("a", "/note"), "kept")
			}
			outcomes[err == nil] = true
		})
	}
	if len(outcomes) != 2 {
		t.Errorf("the crashes were all before the disk was whole, or all after: %v", outcomes)
	}
}

func TestANewDatabaseDoesNotDeleteStoredDisks(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.stop()
		config := r.config
		config.Dir, config.Metrics = r.t.TempDir(), nil
		if _, err := controller.New(r.ctx, config); err == nil {
			r.t.Fatal("it started")
		}
		r.check(r.start())
		r.wantAnswer("a", api.DepthMemory)
	})
}
