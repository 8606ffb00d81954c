package e2e

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rouse-vm/rouse/api"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// hostProgram is a layer's entry that holds a program of the host's.
func hostProgram(s *testbed.T, name, hostPath string) it.Entry {
	program, err := os.ReadFile(hostPath)
	s.Check(err)
	return it.File(name, string(program)).WithMode(0o755)
}

// shellImage has a shell, whose commands are BusyBox's, under these layers. It sleeps.
func shellImage(s *testbed.T, layers ...it.Layer) it.Image {
	entries := []it.Entry{hostProgram(s, "bin/busybox", assets.BusyBox())}
	for applet := range strings.FieldsSeq("sh sleep cat find sort stat id readlink touch rm") {
		entries = append(entries, it.Symlink("bin/"+applet, "busybox"))
	}
	return it.Image{
		Config: v1.Config{Cmd: []string{"sleep", "1000000"}, Env: []string{"PATH=/bin"}},
		Layers: append([]it.Layer{it.GzipLayer(it.Tar(entries...))}, layers...),
	}
}

// saveForCLI writes a file that the CLI can read as whichever user it runs.
func saveForCLI(s *testbed.T, name string, data []byte) string {
	path := filepath.Join(s.Root, name)
	s.Check(cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)))
	return path
}

func importByCLI(s *testbed.T, name string, image it.Image) {
	s.Run("image", "import", name, saveForCLI(s, name+".tar", it.Layout(image).Tar()))
}

func smallSandboxOf(image string) api.CreateRequest {
	return api.CreateRequest{Settings: api.Settings{Image: image, Memory: 128 * api.MiB}}
}

// wantScriptOutput runs a shell script in a sandbox.
func wantScriptOutput(t *testing.T, s *testbed.T, ref, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(s.Run("exec", ref, "--", "sh", "-ec", script)); got != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
	}
}

// dynamicID is the host's id program, with each library behind a link: in turn an
// absolute one, and one that climbs above the root.
func dynamicID(s *testbed.T) []it.Entry {
	const program = "/usr/bin/id"
	linked, err := exec.Command("ldd", program).Output()
	s.Check(err)
	entries := []it.Entry{hostProgram(s, "opt/id", program)}
	for i, library := range regexp.MustCompile(`/\S+`).FindAllString(string(linked), -1) {
		stored := "/store/" + filepath.Base(library)
		entries = append(entries, hostProgram(s, stored, library), it.Symlink(library, strings.Repeat("../", i%2*9)+stored))
	}
	return entries
}

func TestAnImageImportedWithoutRootIsExactInTheGuest(t *testing.T) {
	server := testbed.NewWith(t, asOrdinaryUser(t))
	// The server's user could write here, if a link were followed on the host.
	outside := server.Root
	const netRaw = "\x01\x00\x00\x02" + "\x00\x20\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	dated := it.File("own/dated", "").WithOwner(70000, 80000)
	dated.ModTime = time.Unix(1_500_000_000, 0)
	var many []it.Entry
	for i := range 1000 {
		many = append(many, it.File(fmt.Sprint("many/", strings.Repeat("n", i%200), i), fmt.Sprintln(i)))
	}
	image := shellImage(server,
		it.ZstdLayer(it.Tar(append(dynamicID(server),
			it.File("tree/again", "old\n"), it.File("tree/gone", "old\n"), it.File("tree/kept", "kept\n"),
			it.File("tree/opaque/old", "old\n"), it.File("tree/opaque/sub/old", "old\n"), it.File("tree/was-dir/old", "old\n"),
			it.Symlink("links/absolute", outside), it.Symlink("links/up", "../../../../../../.."+outside),
		)...)),
		it.PlainLayer(it.Tar(append(many,
			it.File("tree/.wh.again", ""), it.File("tree/.wh.gone", ""), it.File("tree/was-dir", "file\n"),
			it.File("tree/opaque/sub/new", "new\n"), it.File("tree/opaque/.wh..wh..opq", ""),
			it.File("links/absolute/one", "1\n"), it.File("links/up/two", "2\n"), it.File("../../../.."+outside+"/three", "3\n"),
		)...)),
		it.GzipLayer(it.Tar(
			it.File("tree/again", "again\n"), it.Dir("tmp").WithMode(0o1777), it.File("tmp/roots", "").WithMode(0o666),
			it.Dir("own").WithOwner(1000, 2000).WithMode(0o2750), dated, it.Hardlink("own/linked", "own/dated"),
			it.Special("own/null", tar.TypeChar, 1, 3), it.Special("own/fifo", tar.TypeFifo, 0, 0),
			it.File("secret", "").WithOwner(33, 33).WithMode(0o600),
			hostProgram(server, "setuid/id", "/usr/bin/id").WithOwner(33, 44).WithMode(0o6755),
			hostProgram(server, "capable/cat", assets.BusyBox()).WithXattr("security.capability", netRaw),
		)))
	image.Config.User = "1000:2000"
	importByCLI(server, "exact", image)
	sb := server.Create(smallSandboxOf("exact")).ID

	for _, test := range []struct{ name, script, want string }{
		{
			"layers delete, add again and hide", `cd /tree; find . | sort; cat again kept opaque/sub/new was-dir`,
			".\n./again\n./kept\n./opaque\n./opaque/sub\n./opaque/sub/new\n./was-dir\nagain\nkept\nnew\nfile",
		},
		{"every name of a large folder is found", `cat /many/* | sort -nu | busybox wc -l`, "1000"},
		{
			"links are kept as written", `readlink /links/absolute; readlink /links/up; cd ` + outside + `; cat one two three`,
			outside + "\n../../../../../../.." + outside + "\n1\n2\n3",
		},
		{"a dynamic program runs", `/opt/id -u`, "1000"},
		{
			"owners, modes, times, links and devices", `stat -c '%n %A %u:%g' /own /own/null /own/fifo /tmp; stat -c '%u:%g %Y %h' /own/linked; stat -c %t:%T /own/null`,
			"/own drwxr-s--- 1000:2000\n/own/null crw------- 0:0\n/own/fifo prw------- 0:0\n/tmp drwxrwxrwt 0:0\n70000:80000 1500000000 2\n1:3",
		},
		{"permissions and the sticky bit bind", `touch /tmp/mine; rm /tmp/mine; rm -f /tmp/roots || echo stuck; cat /secret || echo closed`, "stuck\nclosed"},
		{"setuid and setgid act", `/setuid/id -u; /setuid/id -g; /setuid/id -ru`, "33\n44\n1000"},
		{
			"a file capability acts", `for cat in /bin/cat /capable/cat; do $cat /proc/self/status | busybox grep CapEff; done`,
			"CapEff:\t0000000000000000\nCapEff:\t0000000000002000",
		},
	} {
		t.Run(test.name, func(t *testing.T) { wantScriptOutput(t, server.For(t), sb, test.script, test.want) })
	}
	for _, name := range []string{"one", "two", "three"} {
		if _, err := os.Lstat(filepath.Join(outside, name)); err == nil {
			t.Errorf("a layer wrote %q on the host", name)
		}
	}
}

func TestTheImagesUserRunsItsCommand(t *testing.T) {
	const identity = `echo $(id -u) $(id -g) [$(id -G)] $HOME $PWD $GREETING`
	imageFor := func(s *testbed.T, user string) it.Image {
		image := shellImage(s, it.GzipLayer(it.Tar(
			it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:2000::/home/app:/bin/sh\n"),
			it.File("etc/group", "root:x:0:\napp:x:2000:\nstaff:x:3000:other,app\n"),
		)))
		image.Config = v1.Config{
			User: user, WorkingDir: "/not/yet", Env: []string{"PATH=/bin", "GREETING=a=b"},
			Entrypoint: []string{"sh", "-c"}, Cmd: []string{identity + "; exec sleep 1000000"},
		}
		return image
	}
	for _, test := range []struct{ image, user, want string }{
		{"user-name", "app", "1000 2000 [2000 3000] /home/app"},
		{"user-uid", "1000", "1000 2000 [2000 3000] /home/app"},
		{"user-uid-gid", "1234:5678", "1234 5678 [5678] /"},
	} {
		t.Run(test.user, func(t *testing.T) {
			s, want := testbed.Shared(t), test.want+" /not/yet a=b"
			importByCLI(s, test.image, imageFor(s, test.user))
			sb := s.Create(smallSandboxOf(test.image)).ID
			s.Eventually("the command has written", func() bool { return strings.HasSuffix(s.Run("logs", sb), "\n") })
			if got := s.Run("logs", sb); got != want+"\n" {
				t.Errorf("the command wrote %q, want %q", got, want)
			}
			wantScriptOutput(t, s, sb, identity, want)
		})
	}

	t.Run("an unknown name", func(t *testing.T) {
		s := testbed.Shared(t)
		importByCLI(s, "user-unknown", imageFor(s, "ghost"))
		s.RemoveLater("user-unknown")
		got := s.CLI(t.Context(), "new", "--name", "user-unknown", "--image", "user-unknown", "--memory", "128MiB")
		if got.Code == 0 || !strings.Contains(got.Stderr, `no user "ghost"`) {
			t.Errorf("got %+v", got)
		}
		if logs := s.CLI(t.Context(), "logs", "user-unknown").Stdout; strings.Contains(logs, "a=b") {
			t.Errorf("the command ran, and wrote %q", logs)
		}
	})
}

// testAppProgram takes the test app out of its image.
func testAppProgram(s *testbed.T) string {
	path, err := testbed.AppArchive()
	s.Check(err)
	image, err := tarball.ImageFromPath(path, nil)
	s.Check(err)
	tree := mutate.Extract(image)
	defer tree.Close()
	for files := tar.NewReader(tree); ; {
		header, err := files.Next()
		s.Check(err)
		if header.Name == "bin/app" {
			program, err := io.ReadAll(files)
			s.Check(err)
			return string(program)
		}
	}
}

func TestAnImageOfOneStaticProgramIsEnough(t *testing.T) {
	s := testbed.Shared(t)
	image := it.Of(it.File("app", testAppProgram(s)).WithMode(0o755))
	image.Config.Entrypoint = []string{"/app"}
	importByCLI(s, "scratch", image)
	request := smallSandboxOf("scratch")
	request.Ports = []api.Port{{Port: testbed.AppPort}}
	sb := s.Create(request).ID

	counts := []string{s.Get(sb, "/count").Body}
	if got := s.CLI(t.Context(), "exec", sb, "--", "/app", "-help"); got.Code != 0 || !strings.Contains(got.Stderr, "-listen") {
		t.Errorf("exec gave %+v", got)
	}
	if got := s.CLI(t.Context(), "exec", sb, "--", "sh"); got.Code != 127 {
		t.Errorf("exec of a shell gave %+v", got)
	}
	s.Run("cp", it.Save(t, "note", []byte("kept")), sb+":/note")
	s.Park(sb)
	counts = append(counts, s.Get(sb, "/count").Body)
	s.ParkCold(sb)
	if counts = append(counts, s.Get(sb, "/count").Body); !slices.Equal(counts, []string{"1", "2", "1"}) {
		t.Errorf("at first, after a park and after a cold one, it counted %v", counts)
	}
	if got := s.Run("cp", sb+":/note", "-"); got != "kept" {
		t.Errorf("the file holds %q", got)
	}
}

// listedDigests gives what rouse image list says, by name.
func listedDigests(s *testbed.T) map[string]string {
	var images []api.Image
	s.Check(json.Unmarshal([]byte(s.Run("image", "list", "--json")), &images))
	digests := map[string]string{}
	for _, image := range images {
		digests[image.Name] = image.Digest
	}
	return digests
}

// imageFiles lists the stored images, and what imports have yet to clear away.
func imageFiles(s *testbed.T) string {
	stored, storedErr := filepath.Glob(s.Data + "/images/*/*.erofs")
	unfinished, unfinishedErr := filepath.Glob(s.Data + "/images/tmp/*")
	s.Check(cmp.Or(storedErr, unfinishedErr))
	return strings.Join(append(stored, unfinished...), " ")
}

func TestSandboxesKeepTheirImageWhenItsNameMovesOrGoes(t *testing.T) {
	s := testbed.New(t)
	version := func(text string) it.Image { return shellImage(s, it.GzipLayer(it.Tar(it.File("version", text)))) }
	importByCLI(s, "app", version("one"))
	old := s.Create(smallSandboxOf("app"))
	importByCLI(s, "app", version("one"))
	importByCLI(s, "app", version("two"))
	recent := s.Create(smallSandboxOf("app"))
	if old.ImageDigest != version("one").ID() || recent.ImageDigest != version("two").ID() || listedDigests(s)["app"] != recent.ImageDigest {
		t.Errorf("the digests are %s, then %s, and listed %v", old.ImageDigest, recent.ImageDigest, listedDigests(s))
	}
	snapshot := s.Done(s.Client.Snapshot(t.Context(), old.ID, api.SnapshotRequest{Name: "before"}, "")).SnapshotID
	s.ParkCold(old.ID)

	s.Run("image", "remove", "app")
	for _, args := range [][]string{{"new", "--image", "app"}, {"image", "remove", "app"}} {
		if got := s.CLI(t.Context(), args...); got.Code == 0 || !strings.Contains(got.Stderr, "app") {
			t.Errorf("after the removal, rouse %q gave %+v", args, got)
		}
	}
	s.Check(s.Restart(t.Context()))
	restored := s.Done(s.Client.Restore(t.Context(), snapshot, api.RestoreRequest{}, "")).SandboxID
	child := s.Done(s.Client.Fork(t.Context(), recent.ID, api.ForkRequest{}, "")).Children[0].SandboxID
	for ref, want := range map[string]string{old.ID: "one", restored: "one", recent.ID: "two", child: "two"} {
		wantScriptOutput(t, s, ref, "cat /version", want)
	}

	s.Run("rm", old.ID, restored, recent.ID)
	// Removing any name makes the server look for images that nothing uses.
	importByCLI(s, "spare", it.Of())
	s.Run("image", "remove", "spare")
	if files := imageFiles(s); strings.Contains(files, old.ImageDigest[7:]) || !strings.Contains(files, recent.ImageDigest[7:]) {
		t.Errorf("with only %s in use, the server keeps %s", recent.ImageDigest, files)
	}
}

func TestTheBaseImageIsAlwaysThere(t *testing.T) {
	s := testbed.Shared(t)
	before := listedDigests(s)["base"]
	other := saveForCLI(s, "other.tar", it.Layout(it.Of(it.File("other", ""))).Tar())
	for _, args := range [][]string{{"image", "remove", "base"}, {"image", "import", "base", other}} {
		if got := s.CLI(t.Context(), args...); got.Code == 0 || !strings.Contains(got.Stderr, "base") {
			t.Errorf("rouse %q gave %+v", args, got)
		}
	}
	sb := s.Create(smallSandboxOf(""))
	if before == "" || sb.ImageDigest != before {
		t.Errorf("the sandbox has the image %q, and base was %q", sb.ImageDigest, before)
	}
	wantScriptOutput(t, s, sb.ID, "whoami; echo kept > /tmp/file; wc -c < /tmp/file", "root\n5")
}
