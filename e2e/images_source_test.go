package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"

	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// importCommand is rouse image import with a home of its own, which holds this
// Docker configuration. The server never sees that, nor the CLI the tester's logins.
func importCommand(t *testing.T, s *testbed.T, dockerConfig []byte, args ...string) *exec.Cmd {
	t.Helper()
	cmd := s.Command(t.Context(), append([]string{"image", "import"}, args...)...)
	cmd.Env = append(cmd.Env, "HOME="+it.Files{".docker/config.json": dockerConfig}.Dir(t),
		"DOCKER_CONFIG=", "DOCKER_AUTH_CONFIG=", "REGISTRY_AUTH_FILE=", "XDG_RUNTIME_DIR=")
	return cmd
}

func TestEverySourceGivesTheSameImage(t *testing.T) {
	s := testbed.Shared(t)
	image := shellImage(s, it.ZstdLayer(it.Tar(it.File("greeting", "from every source"))))
	image.Name = "app:1"
	other, arm := it.Of(it.File("other", "")), it.Of(it.File("arm", ""))
	other.Name, arm.Platform = "other:1", "linux/arm64"
	registry := it.NewRegistry(t, "sesame")

	// The first is the one that is stored, and so the one that boots.
	for _, args := range [][]string{
		{"from-registry", registry.Push(t, "team/app:1", it.Index(t, arm, image))},
		{"from-save", it.Save(t, "save.tar", it.DockerSave(image).Tar())},
		{"from-old-save", it.Save(t, "save.tar.gz", it.Gzip(it.OldDockerSave(image).Tar()))},
		{"from-layout", it.Layout(image).Dir(t)},
		{"from-archive", it.Save(t, "oci.tar", it.Layout(image).Tar())},
		{"from-several", it.Save(t, "all.tar", it.DockerSave(other, image).Tar()), "--select", "app:1"},
		{"from-stdin", "-"},
	} {
		cmd := importCommand(t, s, registry.DockerConfig("sesame"), args...)
		cmd.Stdin = bytes.NewReader(it.DockerSave(image).Tar())
		if got := testbed.Capture(cmd); got.Code != 0 || listedDigests(s)[args[0]] != image.ID() {
			t.Errorf("%q gave %+v and the digest %q, want %s", args, got, listedDigests(s)[args[0]], image.ID())
		}
	}
	if table := s.Run("image", "list"); !strings.Contains(table, image.ID()[7:19]) || !strings.Contains(table, "sleep 1000000") {
		t.Errorf("the table is:\n%s", table)
	}
	wantScriptOutput(t, s, s.Create(smallSandboxOf("from-registry")).ID, "cat /greeting", "from every source")
}

func TestAPullFetchesLayersOnlyWhenTheImageHasChanged(t *testing.T) {
	s, registry := testbed.Shared(t), it.NewRegistry(t, "")
	one, two := it.Of(it.File("version", "one")), it.Of(it.File("version", "two"))
	var fetched atomic.Int32
	counted := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if digest := filepath.Base(r.URL.Path); digest == it.Digest(one.Layers[0].Blob) || digest == it.Digest(two.Layers[0].Blob) {
			fetched.Add(1)
		}
		registry.Handler.ServeHTTP(w, r)
	}))
	defer counted.Close()
	for i, step := range []struct {
		image  it.Image
		layers int32
	}{{one, 1}, {one, 0}, {two, 1}} {
		registry.Push(t, "app:latest", it.Single(t, step.image))
		got := testbed.Capture(importCommand(t, s, nil, "moving", counted.Listener.Addr().String()+"/app:latest"))
		if layers := fetched.Swap(0); got.Code != 0 || layers != step.layers || listedDigests(s)["moving"] != step.image.ID() {
			t.Errorf("pull %d fetched %d layers and gave %+v, with %v", i+1, layers, got, listedDigests(s))
		}
	}
}

func TestAPullShowsItsProgressOnATerminalOnly(t *testing.T) {
	s := testbed.Shared(t)
	reference := it.NewRegistry(t, "").Push(t, "app:1", it.Single(t, shellImage(s)))
	if got := testbed.Capture(importCommand(t, s, nil, "watched", reference)); got.Code != 0 || strings.Contains(got.Stdout+got.Stderr, "Importing") {
		t.Errorf("without a terminal: %+v", got)
	}

	screen, terminal, err := pty.Open()
	s.Check(err)
	defer screen.Close()
	shown := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(screen) // it ends with an error, when the terminal closes
		shown <- text
	}()
	s.Run("image", "remove", "watched")
	cmd := importCommand(t, s, nil, "watched", reference)
	cmd.Stderr = terminal
	got := testbed.Capture(cmd)
	s.Check(terminal.Close())
	if text := string(<-shown); got.Code != 0 || !strings.Contains(text, "Importing watched") || !strings.Contains(text, "%") {
		t.Errorf("got %+v, and on the terminal %q", got, text)
	}
}

func TestAFailedImportSaysWhyAndChangesNothing(t *testing.T) {
	s := testbed.New(t)
	good, image, arm := it.Of(it.File("good", "")), shellImage(s), it.Of(it.File("arm", ""))
	arm.Platform = "linux/arm64"
	importByCLI(s, "app", good)
	before := imageFiles(s)
	if !strings.Contains(before, good.ID()[7:]) {
		t.Fatalf("the image is not among %q", before)
	}

	layer, whole := image.Layers[0].Blob, it.Layout(image).Tar()
	damaged := it.Layout(image)
	damaged[it.BlobPath(layer)][len(layer)/2]++
	private, public := it.NewRegistry(t, "sesame"), it.NewRegistry(t, "")
	reference := private.Push(t, "app:1", it.Single(t, image))
	public.Push(t, "app:1", it.Single(t, image))
	faulty := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, it.Digest(layer)) {
			_, _ = w.Write(damaged[it.BlobPath(layer)])
			return
		}
		public.Handler.ServeHTTP(w, r)
	}))
	defer faulty.Close()

	for _, test := range []struct {
		name, source, want string
		dockerConfig       []byte
	}{
		{"app", it.Save(t, "damaged.tar", damaged.Tar()), it.Digest(layer) + ": it is damaged", nil},
		{"app", damaged.Dir(t), it.Digest(layer) + ": it is damaged", nil},
		{"app", faulty.Listener.Addr().String() + "/app:1", it.Digest(layer), nil},
		{"app", it.Save(t, "cut.tar", whole[:len(whole)/2]), "cut short", nil},
		{"app", it.Save(t, "arm.tar", it.Layout(arm).Tar()), `"linux/arm64"`, nil},
		{"app", it.Save(t, "large.txt", bytes.Repeat([]byte("no tar\n"), 4<<20)), "not a tar", nil},
		{"app", "./missing.tar", "no such file", nil},
		{"app", public.Host + "/app:2", "no such image", nil},
		{"app", reference, "docker login " + private.Host, nil},
		{"app", reference, "login was refused", private.DockerConfig("wrong")},
		{"../Bad Name", it.Save(t, "whole.tar", whole), "name: ", nil},
	} {
		if got := testbed.Capture(importCommand(t, s, test.dockerConfig, test.name, test.source)); got.Code == 0 || !strings.Contains(got.Stderr, test.want) {
			t.Errorf("%s gave %+v, want %q", test.source, got, test.want)
		}
	}
	if digests := listedDigests(s); len(digests) != 2 || digests["app"] != good.ID() {
		t.Errorf("the images are %v", digests)
	}
	// The server may learn of an upload's end after the CLI has exited.
	s.Eventually("the failed imports' files are gone", func() bool { return imageFiles(s) == before })
}
