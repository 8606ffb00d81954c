// Package locate lets rouse find the same user's roused, whatever its flags.
//
// Each server keeps a locked record in the user's state folder. The lock ends
// with the process, so the record of a crashed server is never trusted, and its
// token is not sent to whatever listens on that port now.
package locate

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	recordVersion  = 1
	maxRecordBytes = 64 << 10
)

// ErrNoServer means that this user has no roused running.
var ErrNoServer = errors.New("no roused is running as this user")

// Server says how to reach a running roused.
type Server struct {
	API       string `json:"api"`
	TokenFile string `json:"token_file"`
}

type record struct {
	Version int `json:"version"`
	Server
}

// Token reads the server's admin token.
func (s Server) Token() (string, error) {
	data, err := os.ReadFile(s.TokenFile)
	return strings.TrimSpace(string(data)), err
}

// DefaultDataDir is where roused keeps its data without --data.
func DefaultDataDir() string { return userDir("XDG_DATA_HOME", ".local/share") }

func recordDir() string { return filepath.Join(userDir("XDG_STATE_HOME", ".local/state"), "servers") }

func userDir(variable, underHome string) string {
	home, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv(variable), filepath.Join(home, underHome)), "rouse")
}

// Publish makes server findable until undo is called or the process ends.
func Publish(server Server) (undo func(), err error) {
	if server.TokenFile, err = filepath.Abs(server.TokenFile); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(recordDir(), 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(recordDir(), "*.tmp")
	if err != nil {
		return nil, err
	}
	// The record gets its name only once it is locked and whole. Names sort by age.
	path := filepath.Join(recordDir(), fmt.Sprintf("%020d-%s.json", time.Now().UnixNano(), rand.Text()))
	err = errors.Join(
		syscall.Flock(int(file.Fd()), syscall.LOCK_EX),
		json.NewEncoder(file).Encode(record{Version: recordVersion, Server: server}),
		os.Rename(file.Name(), path),
	)
	undo = func() {
		_ = os.Remove(file.Name())
		_ = os.Remove(path)
		_ = file.Close()
	}
	if err != nil {
		undo()
		return nil, err
	}
	return undo, nil
}

// Running lists this user's servers, newest first. It returns ErrNoServer
// instead of an empty list, and clears away the records of dead ones.
func Running() ([]Server, error) {
	entries, err := os.ReadDir(recordDir())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var servers []Server
	for _, entry := range slices.Backward(entries) {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		server, err := read(filepath.Join(recordDir(), entry.Name()))
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	if len(servers) == 0 {
		return nil, ErrNoServer
	}
	return servers, nil
}

// read returns os.ErrNotExist for the record of a server that has ended.
func read(path string) (Server, error) {
	file, err := os.Open(path)
	if err != nil {
		return Server{}, err
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil {
		_ = os.Remove(path)
		return Server{}, os.ErrNotExist
	}
	var found record
	if err := json.NewDecoder(io.LimitReader(file, maxRecordBytes)).Decode(&found); err != nil {
		return Server{}, fmt.Errorf("reading %s: %w", path, err)
	}
	if found.Version != recordVersion {
		return Server{}, fmt.Errorf("%s has version %d and this rouse reads %d: use the rouse that came with that roused", path, found.Version, recordVersion)
	}
	return found.Server, nil
}
