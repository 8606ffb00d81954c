package e2e

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/snapfile"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// The files of a sandbox that has used its file system, and a listing that shows them.
const (
	backupWork = `mkdir -p /data/empty && cd /data && echo rows >table && ln table link && ln -s ../missing up && chown 7:8 table && chmod 4750 table
		touch -d '2020-01-02 03:04:05' table && truncate -s 1G sparse && echo deleted-rows >old && sync && rm old /etc/group`
	backupListing = `cd /data && stat -c '%N %a %u:%g %h %s %Y' table link sparse && readlink up && cat link && ls . empty && ! ls /etc/group 2>&1`
)

// leftovers lists what a server has of sandboxes, disks and images.
func (l lifeRig) leftovers() (found []string) {
	l.t.Helper()
	for _, pattern := range []string{"sandboxes/states/*", "images/*", "images/tmp/*"} {
		paths, _ := filepath.Glob(filepath.Join(l.Data, pattern))
		found = append(found, paths...)
	}
	return append(found, l.Run("list", "--json"))
}

func TestASnapshotMovesToAnotherInstallation(t *testing.T) {
	from, to := sharedLife(t), lifeRig{cliUser{testbed.New(t), t}}
	_, err := from.Client.PutSecret(t.Context(), "BACKUP_KEY", api.SecretRequest{Value: "the-first-value"})
	from.Check(err)
	original := from.app(api.Settings{
		Secrets: []string{"BACKUP_KEY"}, Env: api.Env{"MODE": "kept"}, NetworkPolicy: &api.NetworkPolicy{AllowOutDomains: []string{"example.com"}},
	})
	original = from.update(original.ID, api.UpdateRequest{Name: new("backed-up"), TTL: new(api.Duration(1 << 50))})
	from.sh(original.ID, backupWork)
	listing, snapshot := from.sh(original.ID, backupListing), from.snapshot(original.ID, "nightly", false)
	from.sh(original.ID, "echo later >/data/table")

	file := filepath.Join(t.TempDir(), "backup.rouse")
	from.Run("snapshot", "export", snapshot.ID, file)
	whole, err := os.ReadFile(file)
	from.Check(err)

	to.step("the archive has no secret", func(l lifeRig) {
		archive, err := snapfile.Open(bytes.NewReader(whole))
		l.Check(err)
		content, err := io.ReadAll(io.MultiReader(strings.NewReader(l.Run("snapshot", "inspect", "--json", file)), archive.Files(), archive.Image()))
		l.Check(err)
		for text, want := range map[string]bool{"BACKUP_KEY": true, "rows\n": true, "the-first-value": false, from.Token: false, "deleted-rows": false} {
			if bytes.Contains(content, []byte(text)) != want {
				l.t.Errorf("that it holds %q is not %v", text, want)
			}
		}
	})

	to.step("a bad archive leaves nothing", func(l lifeRig) {
		before, flipped := l.leftovers(), slices.Clone(whole)
		flipped[len(flipped)-100]++
		for want, archive := range map[string][]byte{
			"is cut short": whole[:len(whole)-1], "is damaged after byte": flipped, "something else follows": append(slices.Clone(whole), '\n'),
			"has format 2": bytes.Replace(whole, []byte("1\n"), []byte("2\n"), 1), "not a snapshot archive": []byte("hello\n"),
		} {
			cmd := l.Command(t.Context(), "snapshot", "import", "-")
			cmd.Stdin = bytes.NewReader(archive)
			if got := testbed.Capture(cmd); got.Code != 1 || !strings.Contains(got.Stderr, want) {
				l.t.Errorf("got %+v, want %q", got, want)
			}
		}
		if got := l.CLI(t.Context(), "snapshot", "import", file, "--trust"); got.Code != 1 || !strings.Contains(got.Stderr, "BACKUP_KEY") {
			l.t.Errorf("without the secret here: %+v", got)
		}
		if after := l.leftovers(); !slices.Equal(after, before) {
			l.t.Errorf("it had %q, and has %q", before, after)
		}
	})

	_, err = to.Client.PutSecret(t.Context(), "BACKUP_KEY", api.SecretRequest{Value: "the-second-value"})
	to.Check(err)
	to.step("through a pipe, it gets nothing of this installation", func(l lifeRig) {
		export, load := from.Command(t.Context(), "snapshot", "export", snapshot.ID), l.Command(t.Context(), "snapshot", "import", "-", "--name", "stranger")
		load.Stdin, err = export.StdoutPipe()
		l.Check(err)
		l.Check(export.Start())
		if got := testbed.Capture(load); export.Wait() != nil || got.Code != 0 || !strings.Contains(got.Stderr, "without its secrets (BACKUP_KEY), its network policy, public access") {
			l.t.Fatalf("%+v", got)
		}
		if box := l.Sandbox("stranger"); len(box.Secrets) > 0 || box.NetworkPolicy.HasDomainRules() || box.Ports[0].Public {
			l.t.Errorf("it has %+v", box)
		}
		l.want("its variables", l.sh("stranger", "echo $MODE $BACKUP_KEY"), "kept")
	})

	to.step("trusted, it is the original again", func(l lifeRig) {
		from.remove(original.ID)
		box := fromJSON[api.Sandbox](l.t, l.Run("snapshot", "import", file, "--trust", "--json"))
		if box.Name != "backed-up" || !box.NetworkPolicy.HasDomainRules() || !box.Ports[0].Public || box.TTL != 0 ||
			box.SSHHostKey == original.SSHHostKey || box.ImageDigest == original.ImageDigest || box.ImageDigest != l.Sandbox("stranger").ImageDigest {
			l.t.Errorf("it has %+v", box)
		}
		l.want("its files", l.sh(box.ID, backupListing), listing)
		l.want("its variables", l.sh(box.ID, "echo $MODE $BACKUP_KEY"), "kept the-second-value")
		l.answers(box.ID, "/count", "1")
		if got := l.CLI(t.Context(), "snapshot", "import", file); got.Code != 1 || !strings.Contains(got.Stderr, "already a sandbox named backed-up") {
			l.t.Errorf("a second import: %+v", got)
		}
	})
}

func TestAnArchiveWithHostileFilesFailsOnlyItsOwnSandbox(t *testing.T) {
	l := sharedLife(t)
	images, err := l.Client.Images(t.Context())
	l.Check(err)
	var archive bytes.Buffer
	noise := func(w io.Writer) error {
		_, err := w.Write(bytes.Repeat([]byte("not a tar"), 1000))
		return err
	}
	manifest := snapfile.Manifest{ImageDigest: images[0].Digest, Settings: api.Settings{Memory: 128 * api.MiB}}
	l.Check(snapfile.Write(&archive, manifest, noise, noise))
	op, err := l.Await(l.Client.ImportSnapshot(t.Context(), &archive, api.ImportRequest{}))
	l.RemoveLater(op.SandboxID)
	if err == nil || !strings.Contains(err.Error(), "write the archive's files") || l.Sandbox(op.SandboxID).Status != api.StatusFailed {
		t.Fatalf("got %+v, %v", op, err)
	}
	l.wantNoFiles(op.SandboxID)
}

func TestAnArchiveThatExpandsIsStoppedAtTheDiskReserve(t *testing.T) {
	t.Parallel()
	l := lifeRig{cliUser{testbed.NewWith(t, testbed.Options{
		Disk: testbed.Disk{Type: "tmpfs", Size: 320 * api.MiB}, Args: []string{"--disk-reserve", "256MiB"},
	}), t}}
	zeros := func(w io.Writer) error {
		_, err := w.Write(make([]byte, 128<<20))
		return err
	}
	var archive bytes.Buffer
	l.Check(snapfile.Write(&archive, snapfile.Manifest{}, zeros, zeros))
	before, free := l.leftovers(), l.Free()
	if _, err := l.Client.ImportSnapshot(t.Context(), &archive, api.ImportRequest{}); api.CodeOf(err) != api.CodeDiskFull {
		t.Errorf("got %v", err)
	}
	if after := l.leftovers(); !slices.Equal(after, before) || l.Free() < free-8*api.MiB {
		t.Errorf("it had %q and %s free, and has %q and %s", before, free, after, l.Free())
	}
}
