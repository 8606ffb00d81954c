package api

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// FileType is the kind of a file in a sandbox.
type FileType string

// The kinds of file.
const (
	FileRegular   FileType = "file"
	FileDirectory FileType = "directory"
	FileSymlink   FileType = "symlink"
	FileFIFO      FileType = "fifo"
	FileSocket    FileType = "socket"
	FileDevice    FileType = "device"
)

// FileMode holds permission bits as chmod numbers them. It is written in octal.
type FileMode uint32

func (m FileMode) String() string { return fmt.Sprintf("%04o", uint32(m)) }

// MarshalText implements encoding.TextMarshaler.
func (m FileMode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *FileMode) UnmarshalText(text []byte) error {
	bits, err := strconv.ParseUint(strings.TrimSpace(string(text)), 8, 12)
	if err != nil {
		return errors.New("must be an octal number from 0 to 7777, such as 644")
	}
	*m = FileMode(bits)
	return nil
}

// FileInfo describes a file in a sandbox.
type FileInfo struct {
	Name       string    `json:"name" doc:"The last element of its path. Bytes that are not UTF-8 show as U+FFFD."`
	Type       FileType  `json:"type" enum:"file,directory,symlink,fifo,socket,device"`
	Size       Size      `json:"size"`
	Mode       FileMode  `json:"mode" doc:"Its permissions in octal, such as 0644."`
	UID        uint32    `json:"uid"`
	GID        uint32    `json:"gid"`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty" doc:"What a symbolic link holds."`
}

// The sizes of a page of a folder.
const (
	DefaultFilePage = 1000
	MaxFilePage     = 10000
)

// WriteOptions says how a file is written.
type WriteOptions struct {
	// Mode is for a new file, by default 0644. One that is there keeps its own.
	Mode *FileMode
	// ModifiedAt is the file's time, by default the present.
	ModifiedAt time.Time
	// Parents makes the folders above the file if they are missing.
	Parents bool
}

// MkdirOptions says how a folder is made.
type MkdirOptions struct {
	// Mode is 0755 by default.
	Mode *FileMode
	// Parents also makes the folders above, and accepts a folder that is there.
	Parents bool
}

// Unpacked says what became of an archive.
type Unpacked struct {
	Entries int  `json:"entries" doc:"The files, folders and links that were unpacked."`
	Bytes   Size `json:"bytes"`
	Skipped int  `json:"skipped" doc:"The devices and FIFOs that were left out."`
}
