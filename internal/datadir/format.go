package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// format rises with the version of any part of the folder. The parts check their own, but
// only after others have been opened and tidied.
const (
	formatFile = "format"
	format     = "1"
)

// checkFormat only reads.
func checkFormat(dir string) (isNew bool, err error) {
	text, err := os.ReadFile(filepath.Join(dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	if found := strings.TrimSpace(string(text)); err == nil && found != format {
		err = fmt.Errorf("%s has format %.20q, and this version of Rouse reads format %s: upgrade Rouse", dir, found, format)
	}
	return false, err
}
