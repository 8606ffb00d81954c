package e2e

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// surveyTree gives each file below dir as its mode, and its content or target.
func surveyTree(s *testbed.T, dir string) map[string]string {
	files := map[string]string{}
	s.Check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		var content []byte
		target, notLink := os.Readlink(path)
		if notLink != nil && !info.IsDir() {
			content, err = os.ReadFile(path)
		}
		files[path[len(dir)+1:]] = info.Mode().String() + " " + string(content) + target
		return err
	}))
	return files
}

// pipeInto runs the CLI with input, and returns how it ended.
func pipeInto(t *testing.T, s *testbed.T, input io.Reader, args ...string) testbed.Result {
	t.Helper()
	cmd := s.Command(t.Context(), args...)
	cmd.Stdin = input
	return testbed.Capture(cmd)
}

func TestFiles(t *testing.T) {
	shared := testbed.Shared(t)
	sb := shared.Create(testbed.App()).ID

	t.Run("a tree with odd names goes in and comes out", func(t *testing.T) {
		s := shared.For(t)
		dir := t.TempDir()
		s.Check(os.MkdirAll(dir+"/tree/sub/empty", 0o700))
		for _, name := range []string{"a b", "-rf", "line\nbreak", "100%+&?#;=", "ü日本", "\xff\xfe", "a:b", strings.Repeat("n", 255)} {
			s.Check(os.WriteFile(dir+"/tree/sub/"+name, []byte(name), 0o600))
			s.Run("cp", dir+"/tree/sub/"+name, sb+":/tmp")
			wantText(t, s.Run("cp", sb+":/tmp/"+name, "-"), name)
			s.Run("file", "remove", sb+":/tmp/"+name)
		}
		s.Check(cmp.Or(os.WriteFile(dir+"/tree/run", []byte("#!/bin/sh\necho ran\n"), 0o700),
			os.Link(dir+"/tree/run", dir+"/tree/same"), os.Symlink("/no/where", dir+"/tree/link")))

		s.Run("cp", dir+"/tree", sb+":/root")
		wantText(t, runScript(s, sb, "cd /root/tree; ./run; stat -c %h same; readlink link"), "ran\n2\n/no/where\n")
		s.Run("cp", sb+":/root/tree", sb+":/root/second")
		s.Run("cp", sb+":/root/second", dir+"/back")
		if diff := gocmp.Diff(surveyTree(s, dir+"/tree"), surveyTree(s, dir+"/back")); diff != "" {
			t.Error(diff)
		}
		if table := s.Run("file", "list", sb+":/root/tree/sub"); !strings.Contains(table, `line\nbreak`) {
			t.Errorf("the table lacks an escaped name:\n%s", table)
		}
	})

	t.Run("a tar goes through stdout and stdin", func(t *testing.T) {
		s := shared.For(t)
		runScript(s, sb, "mkdir -p /t/a; echo text > /t/a/file")
		archive := s.Run("cp", "--tar", sb+":/t", "-")
		if first, err := tar.NewReader(strings.NewReader(archive)).Next(); err != nil || first.Name != "./" {
			t.Fatalf("the tar starts with %+v, %v", first, err)
		}
		wantText(t, pipeInto(t, s, strings.NewReader(archive), "cp", "--tar", "-p", "-", sb+":/t2/deep").Stderr, "")
		wantText(t, runScript(s, sb, "cat /t2/deep/a/file"), "text\n")
		if cut := pipeInto(t, s, strings.NewReader(archive[:1024]), "cp", "--tar", "-", sb+":/t3"); cut.Code != 1 || !strings.Contains(cut.Stderr, "cut short") {
			t.Errorf("a cut tar: %+v", cut)
		}
	})

	t.Run("privileges and devices stay in the guest", func(t *testing.T) {
		onMicroVM(t, "device files on its disk")
		s := shared.For(t)
		runScript(s, sb, "mkdir /p; cd /p; echo -n x > suid; chmod 4700 suid; mknod null c 1 3; mkfifo fifo; ln -s ../up up")
		dir := t.TempDir()
		if result := s.CLI(t.Context(), "cp", sb+":/p/.", dir); result.Code != 0 || !strings.Contains(result.Stderr, "Left out 2") {
			t.Errorf("got %+v", result)
		}
		if diff := gocmp.Diff(map[string]string{"suid": "-rwx------ x", "up": "Lrwxrwxrwx ../up"}, surveyTree(s, dir)); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("a tree that is copied out changes nothing outside its target", func(t *testing.T) {
		s := shared.For(t)
		dir := t.TempDir()
		s.Check(cmp.Or(os.Mkdir(dir+"/outside", 0o700), os.WriteFile(dir+"/outside/file", []byte("mine"), 0o600)))
		before := surveyTree(s, dir+"/outside")
		// Each link is first copied as written. Then the guest has something else under its name.
		for name, c := range map[string]struct{ target, replacement, refusal string }{
			"absolute": {dir + "/outside", "mkdir x; echo guest > x/file", "is in the way"},
			"relative": {"../outside", "mkdir x; echo guest > x/new", "is in the way"},
			"file":     {"../outside/file", "echo guest > x", ""},
		} {
			s.Run("file", "mkdir", "-p", sb+":/o/"+name)
			s.Run("exec", sb, "--", "ln", "-s", c.target, "/o/"+name+"/x")
			s.Run("cp", sb+":/o/"+name, dir)
			runScript(s, sb, "cd /o/"+name+"; rm x; "+c.replacement)
			if result := s.CLI(t.Context(), "cp", sb+":/o/"+name, dir); (result.Code == 0) != (c.refusal == "") || !strings.Contains(result.Stderr, c.refusal) {
				t.Errorf("%s: got %+v", name, result)
			}
		}
		if diff := gocmp.Diff(before, surveyTree(s, dir+"/outside")); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("a write keeps the mode and owner, through a link", func(t *testing.T) {
		s := shared.For(t)
		runScript(s, sb, "chown 7:8 /etc/group; chmod 640 /etc/group; ln -s /etc/group /group")
		wantText(t, pipeInto(t, s, strings.NewReader("root:x:0:\n"), "file", "write", sb, "/group").Stderr, "")
		wantText(t, runScript(s, sb, "stat -c '%u:%g %a %s' /etc/group; readlink /group"), "7:8 640 10\n/etc/group\n")
	})

	t.Run("the kernel's files are read whole and never waited on", func(t *testing.T) {
		onMicroVM(t, "/sys/class/net or /proc/kmsg")
		s := shared.For(t)
		for _, path := range []string{"/proc/version", "/sys/class/net/lo/mtu"} {
			wantText(t, s.Run("file", "read", sb+":"+path), runScript(s, sb, "cat "+path))
		}
		s.Run("file", "read", sb+":/proc/kmsg")
	})

	t.Run("errors name their cause", func(t *testing.T) {
		s := shared.For(t)
		runScript(s, sb, "mkfifo /fifo; mkdir /small; mount -t tmpfs -o size=64k none /small; echo old > /small/file")
		big := t.TempDir() + "/big"
		s.Check(os.WriteFile(big, make([]byte, 8<<20), 0o600))
		for want, args := range map[string][]string{
			"notFound: /missing: no such file": {"cp", sb + ":/missing", big},
			"/fifo is a FIFO":                  {"cp", sb + ":/fifo", big},
			"/dev/zero is a device":            {"file", "read", sb + ":/dev/zero"},
			"/dev/null is a device":            {"cp", big, sb + ":/dev/null"},
			"/no/such/: no such file":          {"cp", big, sb + ":/no/such/file"},
			"diskFull: /small/file":            {"cp", big, sb + ":/small/file"},
			"cannot be made or replaced":       {"cp", big, sb + ":/proc/sys/vm/swappiness"},
			"must start with /":                {"file", "stat", sb + ":etc"},
			"not empty":                        {"file", "remove", sb + ":/etc"},
			"alreadyExists":                    {"file", "mkdir", sb + ":/etc"},
			"not a directory":                  {"file", "list", sb + ":/etc/passwd"},
			"into itself":                      {"cp", sb + ":/etc", sb + ":/etc/inner"},
			"no-such-sandbox":                  {"cp", big, "no-such-sandbox:/file"},
		} {
			if result := s.CLI(t.Context(), args...); result.Code != 1 || !strings.Contains(result.Stderr, want) {
				t.Errorf("%q: got %+v, want %q", args, result, want)
			}
		}
		wantText(t, runScript(s, sb, "ls -A /small; cat /small/file"), "file\nold\n")
	})

	t.Run("plain HTTP is enough", func(t *testing.T) {
		s := shared.For(t)
		for _, c := range []struct {
			method, target string
			status         int
			want           string
		}{
			{http.MethodPost, "/mkdir?path=/h/i&parents=true&mode=1770", 200, `"mode":"1770"`},
			{http.MethodPut, "/content?path=/h/a%20b&mode=600&modified_at=2001-02-03T04:05:06Z", 200, `"modified_at":"2001-02-03T04:05:06Z"`},
			{http.MethodGet, "/content?path=/h/a+b", 200, "a=b"},
			{http.MethodGet, "/stat?path=/bin/sh", 200, `"target":"busybox"`},
			{http.MethodGet, "?path=/h&limit=1", 200, `"next":"YSBi"`},
			{http.MethodGet, "?path=/h&cursor=YSBi", 200, `"items":[{"name":"i"`},
			{http.MethodGet, "?path=/h&limit=10001", 400, `"field":"limit"`},
			{http.MethodGet, "/content", 400, `"field":"path"`},
			{http.MethodPut, "/content?path=/h/x&mode=rw", 400, `"field":"mode"`},
			{http.MethodPut, "/content?path=/h/x&mdoe=600", 400, `"field":"mdoe"`},
			{http.MethodDelete, "?path=/h&recursive=true", 204, ""},
			{http.MethodGet, "/archive?path=/h", 404, `"field":"path"`},
		} {
			request, err := http.NewRequestWithContext(t.Context(), c.method, s.API+"/v1/sandboxes/"+sb+"/files"+c.target, strings.NewReader("a=b"))
			s.Check(err)
			request.Header = http.Header{"Authorization": {"Bearer " + s.Token}, "Content-Type": {"application/x-www-form-urlencoded"}}
			response, err := http.DefaultClient.Do(request)
			s.Check(err)
			body, err := io.ReadAll(response.Body)
			s.Check(errors.Join(err, response.Body.Close()))
			if response.StatusCode != c.status || !strings.Contains(string(body), c.want) {
				t.Errorf("%+v: got %d %s", c, response.StatusCode, body)
			}
		}
	})

	t.Run("every call wakes, but one with a bad path", func(t *testing.T) {
		s := shared.For(t)
		for _, args := range [][]string{
			{"file", "mkdir", sb + ":/w"}, {"file", "write", sb + ":/w/f"}, {"file", "read", sb + ":/w/f"},
			{"file", "stat", sb + ":/w/f"}, {"file", "list", sb + ":/w"}, {"file", "remove", "-r", sb + ":/w"},
		} {
			s.Park(sb)
			if s.CLI(t.Context(), "file", "read", sb+":relative").Code == 0 || s.Sandbox(sb).Status != api.StatusParked {
				t.Fatal("a relative path was accepted, or woke the sandbox")
			}
			s.Run(args...)
		}
	})
}

// importShellLess imports an image of one program, which runs as the user 1000:2000.
func importShellLess(t *testing.T, s *testbed.T, name string, entries ...imagetest.Entry) {
	t.Helper()
	busybox, err := os.ReadFile(assets.BusyBox())
	s.Check(err)
	image := imagetest.Of(append(entries, imagetest.File("sleep", string(busybox)).WithMode(0o755))...)
	image.Config = v1.Config{Cmd: []string{"/sleep", "1000000"}, User: "1000:2000"}
	_, err = s.Client.ImportImage(t.Context(), name, bytes.NewReader(imagetest.Layout(image).Tar()))
	s.Check(err)
}

func TestFilesNeedNoShellAndBelongToTheImagesUser(t *testing.T) {
	s := testbed.Shared(t)
	importShellLess(t, s, "files-no-shell")
	sb := s.Create(api.CreateRequest{Settings: api.Settings{Image: "files-no-shell", Memory: 64 * api.MiB}}).ID
	dir := t.TempDir()
	s.Check(cmp.Or(os.Mkdir(dir+"/sub", 0o700), os.WriteFile(dir+"/sub/file", []byte("text"), 0o600), os.Symlink("sub", dir+"/link")))
	s.Run("cp", "-p", dir, sb+":/new/tree")
	s.Run("cp", dir+"/sub/file", sb+":/new/")
	s.Run("file", "mkdir", sb+":/new/made")

	for _, path := range []string{"/new", "/new/file", "/new/made", "/new/tree", "/new/tree/link", "/new/tree/sub", "/new/tree/sub/file"} {
		var info api.FileInfo
		s.Check(json.Unmarshal([]byte(s.Run("file", "stat", "--json", sb+":"+path)), &info))
		if info.UID != 1000 || info.GID != 2000 {
			t.Errorf("%s belongs to %d:%d", path, info.UID, info.GID)
		}
	}
	wantText(t, s.Run("cp", sb+":/new/tree/link/file", "-"), "text")
}
