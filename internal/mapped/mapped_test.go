package mapped

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFileThatIsCutShortGivesAnError(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "")
	if err := errors.Join(err, file.Truncate(8192)); err != nil {
		t.Fatal(err)
	}
	content, err := Open(file, 8192)
	if err := errors.Join(err, file.Truncate(0), file.Close()); err != nil {
		t.Fatal(err)
	}
	defer content.Close()
	if err := Guard(func() error { t.Log(bytes.IndexByte(content, 1)); return nil }); !errors.Is(err, unix.EIO) {
		t.Errorf("got %v", err)
	}
}
