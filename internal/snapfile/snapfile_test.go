package snapfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
)

var example = Manifest{Snapshot: "nightly", Sandbox: "db", Settings: api.Settings{Image: "postgres", Env: api.Env{"A": "b"}}}

func giving(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

func pack(files, image []byte) []byte {
	var archive bytes.Buffer
	if err := Write(&archive, example, giving(files), giving(image)); err != nil {
		panic(err)
	}
	return archive.Bytes()
}

func unpack(archive []byte) (manifest Manifest, files, image []byte, err error) {
	r, err := Open(bytes.NewReader(archive))
	if err != nil {
		return manifest, nil, nil, err
	}
	if files, err = io.ReadAll(r.Files()); err == nil {
		image, err = io.ReadAll(r.Image())
	}
	return r.Manifest, files, image, err
}

// seal makes an archive whose checksums hold, of any frames.
func seal(frames ...[]byte) []byte {
	archive, sum := []byte(magic+version+"\n"), checksum{}
	for _, frame := range frames {
		chunk := append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
		sum = sum.next(chunk)
		archive = slices.Concat(archive, chunk, sum[:])
	}
	return archive
}

func compress(content string) []byte {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	return encoder.EncodeAll([]byte(content), nil)
}

func TestAnArchiveGivesBackWhatWasWritten(t *testing.T) {
	noise := make([]byte, 2*chunkSize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, size := range []int{0, 1, chunkSize - 1, chunkSize, len(noise)} {
		files, image := noise[:size], make([]byte, len(noise)-size)
		archive := pack(files, image)
		manifest, gotFiles, gotImage, err := unpack(archive)
		if err != nil || !reflect.DeepEqual(manifest, example) || !bytes.Equal(gotFiles, files) || !bytes.Equal(gotImage, image) {
			t.Errorf("%d bytes: got %+v, %d and %d bytes, %v", size, manifest, len(gotFiles), len(gotImage), err)
		}
		r, _ := Open(bytes.NewReader(archive))
		if skipped, err := io.ReadAll(r.Image()); err != nil || !bytes.Equal(skipped, image) {
			t.Errorf("past %d bytes of files: got %d bytes, %v", size, len(skipped), err)
		}
	}
}

func TestAnyChangeToAnArchiveIsRefused(t *testing.T) {
	whole := pack([]byte("some files"), []byte("an image"))
	for length := 1; length < len(whole); length++ {
		if _, _, _, err := unpack(whole[:length]); api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), "cut short") {
			t.Fatalf("the first %d bytes: %v", length, err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(whole)).Draw(t, "from")
		to := rapid.IntRange(from, len(whole)).Draw(t, "to")
		changed := slices.Concat(whole[:from], rapid.SliceOfN(rapid.Byte(), 0, 4).Draw(t, "with"), whole[to:])
		if _, _, _, err := unpack(changed); !bytes.Equal(changed, whole) && api.CodeOf(err) != api.CodeInvalid {
			t.Fatalf("got %v", err)
		}
	})
}

func TestARefusalNamesItsCause(t *testing.T) {
	whole, manifest, full := pack(nil, nil), compress("{}"), compress(strings.Repeat(" ", chunkSize))
	for want, archive := range map[string][]byte{
		"is empty":                           nil,
		"not a snapshot archive":             compress(string(whole)),
		"has format 2":                       bytes.Replace(whole, []byte(version+"\n"), []byte("2\n"), 1),
		"a copy made as text":                bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n")),
		"something else follows":             slices.Concat(whole, whole),
		`unknown field "novel"`:              seal(compress(`{"novel": 1}`), nil, nil, nil),
		"manifest part is over the limit of": seal(full, full, full, full, manifest),
		"damaged after byte 17":              seal([]byte("no frame")),
		"in its files part":                  seal(manifest, nil, compress(strings.Repeat(" ", chunkSize+1)), nil, nil),
	} {
		if _, _, _, err := unpack(archive); api.CodeOf(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAStoppedReaderEndsAtTheNextChunk(t *testing.T) {
	r, _ := Open(bytes.NewReader(pack(make([]byte, 3*chunkSize), nil)))
	_, _ = r.Files().Read(make([]byte, 1))
	r.Stop()
	if rest, err := io.ReadAll(r.Files()); err == nil || len(rest) != chunkSize-1 {
		t.Errorf("got %d more bytes, %v", len(rest), err)
	}
}

func TestAnEarlyFailureWritesNothing(t *testing.T) {
	var out bytes.Buffer
	failure := errors.New("no guest")
	if err := Write(&out, example, func(io.Writer) error { return failure }, giving(nil)); !errors.Is(err, failure) || out.Len() > 0 {
		t.Errorf("got %v, and %d bytes", err, out.Len())
	}
	huge := Manifest{Sandbox: strings.Repeat("x", int(parts[0].limit))}
	if err := Write(&out, huge, giving(nil), giving(nil)); api.CodeOf(err) != api.CodeTooLarge || out.Len() > 0 {
		t.Errorf("got %v, and %d bytes", err, out.Len())
	}
}

// FuzzReader also seals its input, since a checksum would stop nearly all of it at the door.
func FuzzReader(f *testing.F) {
	f.Add(pack([]byte("files"), []byte("image")), `{"settings": {"memory": "1GiB", "ports": [{"port": 80}]}}`, compress("files"))
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	f.Fuzz(func(t *testing.T, raw []byte, manifest string, frame []byte) {
		for _, archive := range [][]byte{raw, seal(encoder.EncodeAll([]byte(manifest), nil), nil, frame, nil, frame, nil)} {
			if _, _, _, err := unpack(archive); err != nil && api.CodeOf(err) == "" {
				t.Fatalf("the archive is not blamed for %v", err)
			}
		}
	})
}
