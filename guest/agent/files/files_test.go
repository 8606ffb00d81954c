package files_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/agent/files"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// user is another than the test's own where the test may give files away.
func user() (uid, gid int) {
	if os.Getuid() == 0 {
		return 1234, 5678
	}
	return os.Getuid(), os.Getgid()
}

func connect(t *testing.T) (*guest.Client, protocol.Path) {
	t.Helper()
	server := new(protocol.Server)
	files.Register(server, user)
	return guesttest.Connect(t, server), protocol.Path(t.TempDir())
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatal(err)
	}
}

func expectFault(t *testing.T, err error, fault protocol.Fault, text string) {
	t.Helper()
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Fault != fault || !strings.Contains(refusal.Message, text) {
		t.Errorf("got %#v, want fault %d with %q", err, fault, text)
	}
}

func readAll(t *testing.T, client *guest.Client, path protocol.Path) ([]byte, error) {
	t.Helper()
	content, _, err := client.ReadFile(t.Context(), string(path))
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

func awaitEntries(t *testing.T, dir protocol.Path, count int) {
	t.Helper()
	for range 6000 {
		if entries, _ := os.ReadDir(string(dir)); len(entries) == count {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
	t.Fatalf("%s never had %d entries", dir, count)
}

func TestFilesOfAnySizeAndNameComeBackAsWritten(t *testing.T) {
	client, dir := connect(t)
	uid, gid := user()
	for _, size := range []int{0, 1, 256<<10 - 1, 256 << 10, 256<<10 + 1, 3 << 20} {
		name := protocol.Path(fmt.Sprintf("\xff \n%d", size))
		want := bytes.Repeat([]byte("0123456"), size)[:size]
		request := protocol.Write{Path: dir + "/new/" + name, Perm: 0o666, Parents: true, Modified: time.Unix(1e9, 5)}
		info, err := client.WriteFile(t.Context(), request, bytes.NewReader(want))
		check(t, err)
		if info != (protocol.FileInfo{Name: name, Mode: syscall.S_IFREG | 0o666, Size: int64(size), UID: uint32(uid), GID: uint32(gid), Modified: 1e18 + 5}) {
			t.Errorf("wrote %+v", info)
		}
		if got, err := readAll(t, client, request.Path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("read %d of %d bytes: %v", len(got), size, err)
		}
	}
	if info, err := client.Stat(t.Context(), protocol.Stat{Path: dir + "/new"}); err != nil || int(info.UID) != uid {
		t.Errorf("the new folder: %+v, %v", info, err)
	}
}

func TestAReplacedFileKeepsItsOwnerAndMode(t *testing.T) {
	client, dir := connect(t)
	check(t, os.WriteFile(string(dir)+"/old", nil, 0o600))
	info, err := client.WriteFile(t.Context(), protocol.Write{Path: dir + "/old", Perm: 0o777}, strings.NewReader("new"))
	if err != nil || info.Mode != syscall.S_IFREG|0o600 || int(info.UID) != os.Getuid() {
		t.Errorf("got %+v, %v", info, err)
	}
}

func TestAnUploadThatEndsBadlyLeavesTheOldFile(t *testing.T) {
	for _, how := range []string{"error", "cancel", "cut", "close"} {
		t.Run(how, func(t *testing.T) {
			client, dir := connect(t)
			request := protocol.Write{Path: dir + "/old"}
			check(t, os.WriteFile(string(request.Path), []byte("old"), 0o600))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if how == "close" {
				stream, _, err := guest.Open[protocol.Write, protocol.None](ctx, client, protocol.CallWrite, request)
				check(t, err)
				_, err = stream.Write([]byte("part"))
				check(t, err, stream.Close())
			} else {
				end := readerFunc(func() error {
					switch how {
					case "cancel":
						cancel()
						awaitEntries(t, dir, 1)
					case "cut":
						client.Cut()
					default:
						return io.ErrUnexpectedEOF
					}
					return io.EOF
				})
				if _, err := client.WriteFile(ctx, request, io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), end)); err == nil {
					t.Fatal("the write succeeded")
				}
			}
			awaitEntries(t, dir, 1)
			if got, err := os.ReadFile(string(request.Path)); err != nil || string(got) != "old" {
				t.Errorf("the file holds %.10q, %v", got, err)
			}
		})
	}
}

type readerFunc func() error

func (f readerFunc) Read([]byte) (int, error) { return 0, f() }

func TestBadPathsAreRefusedAtOnceWithTheirCause(t *testing.T) {
	client, dir := connect(t)
	check(t, syscall.Mkfifo(string(dir)+"/fifo", 0o600))
	for path, want := range map[protocol.Path]string{dir: "is a folder", dir + "/fifo": "is a FIFO", dir + "/fifo/a": "not a directory"} {
		_, err := readAll(t, client, path)
		expectFault(t, err, protocol.FaultInvalid, want)
		_, err = client.WriteFile(t.Context(), protocol.Write{Path: path}, iotest.ErrReader(errors.New("it was read")))
		expectFault(t, err, protocol.FaultInvalid, want)
	}
	_, err := readAll(t, client, "/dev/zero")
	expectFault(t, err, protocol.FaultInvalid, "is a device")
	_, err = readAll(t, client, dir+"/missing")
	expectFault(t, err, protocol.FaultNotFound, string(dir)+"/missing: no such file")
	_, err = client.List(t.Context(), protocol.List{Path: dir + "/fifo", Limit: 1})
	expectFault(t, err, protocol.FaultInvalid, "not a directory")
	_, err = client.Pack(t.Context(), string(dir)+"/missing")
	expectFault(t, err, protocol.FaultNotFound, "missing")
}

func TestAFileWithoutASizeIsReadWhole(t *testing.T) {
	client, _ := connect(t)
	want, err := os.ReadFile("/proc/self/cmdline")
	check(t, err)
	if got, err := readAll(t, client, "/proc/self/cmdline"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFileThatChangesWhileItIsRead(t *testing.T) {
	client, dir := connect(t)
	const size = 32 << 20
	for newSize, whole := range map[int64]bool{2 * size: true, size / 2: false} {
		path := string(dir) + "/log"
		check(t, os.WriteFile(path, nil, 0o600), os.Truncate(path, size))
		content, announced, err := client.ReadFile(t.Context(), path)
		check(t, err, os.Truncate(path, newSize))
		n, err := io.Copy(io.Discard, content)
		if announced != size || (err == nil) != whole || whole && n != size {
			t.Errorf("resized to %d: read %d of %d, %v", newSize, n, announced, err)
		}
		check(t, content.Close())
	}
}

func TestPagesCoverAFolderOnceAndInOrder(t *testing.T) {
	client, dir := connect(t)
	var want []protocol.Path
	for i := range 1100 {
		want = append(want, protocol.Path(fmt.Sprintf("\xe9%d", i)))
		// Together these links are larger than a message.
		check(t, os.Symlink(strings.Repeat("t", 4000), string(dir+"/"+want[i])))
	}
	slices.Sort(want)
	for _, limit := range []int{100, protocol.MaxListing} {
		var got []protocol.Path
		for request := (protocol.List{Path: dir, Limit: limit}); ; {
			page, err := client.List(t.Context(), request)
			check(t, err)
			for _, file := range page.Files {
				got = append(got, file.Name)
			}
			if request.After = page.Next; page.Next == "" {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("in pages of %d: got %d names of %d, or out of order", limit, len(got), len(want))
		}
	}
}

func TestMkdirAndRemove(t *testing.T) {
	client, dir := connect(t)
	ctx := t.Context()
	_, err := client.Mkdir(ctx, protocol.Mkdir{Path: dir + "/a/b", Perm: 0o755})
	expectFault(t, err, protocol.FaultNotFound, "/a/b")
	for range 2 {
		info, err := client.Mkdir(ctx, protocol.Mkdir{Path: dir + "/a/b/", Perm: fs.ModeSticky | 0o777, Parents: true})
		if err != nil || info.Mode != syscall.S_IFDIR|0o1777 || info.Name != "b" {
			t.Fatalf("got %+v, %v", info, err)
		}
	}
	_, err = client.Mkdir(ctx, protocol.Mkdir{Path: dir + "/a"})
	expectFault(t, err, protocol.FaultExists, "exists")

	check(t, os.Symlink("a", string(dir)+"/link"), client.Remove(ctx, protocol.Remove{Path: dir + "/link/", Recursive: true}))
	expectFault(t, client.Remove(ctx, protocol.Remove{Path: dir + "/a"}), protocol.FaultInvalid, "not empty")
	expectFault(t, client.Remove(ctx, protocol.Remove{Path: dir + "/a/b/..", Recursive: true}), protocol.FaultInvalid, "may not")
	check(t, client.Remove(ctx, protocol.Remove{Path: dir + "/a", Recursive: true}))
	expectFault(t, client.Remove(ctx, protocol.Remove{Path: dir + "/a", Recursive: true}), protocol.FaultNotFound, "/a")
	awaitEntries(t, dir, 0)
}

func TestATreeAndAnExportPassThroughTheChannel(t *testing.T) {
	client, dir := connect(t)
	ctx := t.Context()
	check(t, os.MkdirAll(string(dir)+"/from/sub", 0o755), os.WriteFile(string(dir)+"/from/sub/file", []byte("text"), 0o644))
	archive, err := client.Pack(ctx, string(dir)+"/from")
	check(t, err)
	defer archive.Close()
	done, err := client.Unpack(ctx, protocol.Unpack{Path: dir + "/new/to", Parents: true}, archive)
	if err != nil || done != (protocol.Unpacked{Entries: 3, Bytes: 4}) {
		t.Fatalf("got %+v, %v", done, err)
	}

	var export bytes.Buffer
	check(t, client.ExportPaths(ctx, []string{string(dir) + "/new", string(dir) + "/missing"}, &export))
	check(t, os.RemoveAll(string(dir)+"/new"), client.ImportPaths(ctx, &export))
	uid, _ := user()
	for _, path := range []protocol.Path{"/new", "/new/to", "/new/to/sub", "/new/to/sub/file"} {
		if info, err := client.Stat(ctx, protocol.Stat{Path: dir + path}); err != nil || int(info.UID) != uid {
			t.Errorf("%s: %+v, %v", path, info, err)
		}
	}
}
