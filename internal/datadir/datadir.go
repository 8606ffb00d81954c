// Package datadir opens the folder that holds all of one roused's state.
package datadir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rouse-vm/rouse/internal/durable"
)

const (
	// TokenFile holds the admin token.
	TokenFile = "admin.token"
	// RelayTokenFile holds the token of routers in other processes.
	RelayTokenFile = "relay.token"

	lockFile         = "roused.lock"
	installationFile = "installation.id"
)

// A value has to fit in a header and in a Redis key, and be hard to guess.
var valuePattern = regexp.MustCompile(`^[A-Za-z0-9._~+/=-]{16,256}$`)

// Dir is a data folder that this process alone uses.
type Dir struct {
	// Token is the admin token.
	Token string
	// RelayToken lets a router in another process speak for its callers.
	RelayToken string
	// Installation tells this folder's keys from others in a shared Redis.
	Installation string

	path string
	lock *os.File
}

// Open makes the folder if need be, keeps it to its owner, and locks it until Close
// or the end of the process.
func Open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	isNew, err := checkFormat(path)
	if err != nil {
		return nil, err
	}
	if err := makePrivate(path); err != nil {
		return nil, err
	}
	d := &Dir{path: path}
	if d.lock, err = os.OpenFile(d.Join(lockFile), os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		return nil, err
	}
	// Unlike flock, this kind of lock is not held on by a child that is just starting.
	err = unix.FcntlFlock(d.lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("another roused is using %s", path)
	}
	if err == nil && isNew {
		err = durable.WriteFile(d.Join(formatFile), []byte(format+"\n"), 0o600)
	}
	if err == nil {
		d.Token, err = d.randomValue(TokenFile)
	}
	if err == nil {
		d.RelayToken, err = d.randomValue(RelayTokenFile)
	}
	if err == nil {
		d.Installation, err = d.randomValue(installationFile)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// SetToken replaces the admin token.
func (d *Dir) SetToken(token string) error {
	if token == d.Token {
		return nil
	}
	d.Token = token
	return durable.WriteFile(d.Join(TokenFile), []byte(token+"\n"), 0o600)
}

// Join returns the absolute path of a name in the folder.
func (d *Dir) Join(name string) string { return filepath.Join(d.path, name) }

// Close gives up the lock.
func (d *Dir) Close() error { return d.lock.Close() }

func makePrivate(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	// Closing a folder like /tmp would break the host.
	if info.Mode()&fs.ModeSticky != 0 || path == "/" {
		return fmt.Errorf("%s is shared with other users: name a folder inside it", path)
	}
	return os.Chmod(path, 0o700)
}

// randomValue reads a file of one random word, and writes it the first time.
func (d *Dir) randomValue(name string) (string, error) {
	write := func(value string) error { return durable.WriteFile(d.Join(name), []byte(value+"\n"), 0o600) }
	data, err := os.ReadFile(d.Join(name))
	if errors.Is(err, fs.ErrNotExist) {
		value := strings.ToLower(rand.Text())
		return value, write(value)
	}
	if err != nil {
		return "", err
	}
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	value := strings.TrimSpace(text)
	if !valuePattern.MatchString(value) {
		return "", fmt.Errorf("%s must hold one word of 16 to 256 ASCII letters, digits or ._~+/=-; delete it to get a new one", d.Join(name))
	}
	// Scripts read it with $(cat), which would keep a byte order mark or a CR.
	if strings.TrimRight(string(data), "\n") != value {
		return value, write(value)
	}
	return value, os.Chmod(d.Join(name), 0o600)
}
