package protocol

import (
	"encoding/base64"
	"io/fs"
	"time"
)

// The calls about files. The host ends the bytes that it sends with CloseWrite;
// if the stream ends in any other way, the agent discards them.
const (
	CallStat   Call = 64 // Stat -> FileInfo
	CallList   Call = 65 // List -> Listing
	CallRemove Call = 66 // Remove -> nothing
	CallMkdir  Call = 67 // Mkdir -> FileInfo
	CallRead   Call = 68 // Path -> Content, then the bytes
	CallWrite  Call = 69 // Write -> nothing; the bytes -> FileInfo
	CallPack   Call = 70 // Path -> nothing, then a tar
	CallUnpack Call = 71 // Unpack -> nothing; a tar -> Unpacked
	CallExport Call = 72 // []Path -> nothing, then an export
	CallImport Call = 73 // nothing -> nothing; an export -> nothing
)

// Path is a path or file name. It travels as base64, because a name is any
// bytes and JSON holds only UTF-8.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) {
	return base64.RawURLEncoding.AppendEncode(nil, []byte(p)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	*p = Path(raw)
	return err
}

// FileInfo describes a file of any kind.
type FileInfo struct {
	Name Path `json:"name"`
	// Mode is st_mode: the kind and the permissions.
	Mode uint32 `json:"mode"`
	Size int64  `json:"size"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	// Modified is in nanoseconds since 1970.
	Modified int64 `json:"modified"`
	// Target is what a symbolic link holds.
	Target Path `json:"target,omitempty"`
}

// Stat asks about one file.
type Stat struct {
	Path Path `json:"path"`
	// Follow describes what a symbolic link leads to, and not the link.
	Follow bool `json:"follow,omitempty"`
}

// MaxListing is the most entries in one Listing.
const MaxListing = 10000

// List asks for the first Limit entries of a folder whose names sort after After.
type List struct {
	Path  Path `json:"path"`
	After Path `json:"after,omitempty"`
	Limit int  `json:"limit"`
}

// Listing answers List, in the order of the names' bytes.
type Listing struct {
	Files []FileInfo `json:"files"`
	// Next is the After of the next page, or empty on the last.
	Next Path `json:"next,omitempty"`
}

// Remove asks to delete a file or a folder.
type Remove struct {
	Path      Path `json:"path"`
	Recursive bool `json:"recursive,omitempty"`
}

// Mkdir asks for a folder.
type Mkdir struct {
	Path Path        `json:"path"`
	Perm fs.FileMode `json:"perm"`
	// Parents also makes the folders above, and accepts one that is there.
	Parents bool `json:"parents,omitempty"`
}

// Content answers CallRead.
type Content struct {
	// Size is how many bytes follow, or -1 for a file that is made as it is read.
	Size int64 `json:"size"`
}

// Write asks to replace or create a file.
type Write struct {
	Path Path `json:"path"`
	// Perm is for a new file. One that is there keeps its mode and owner.
	Perm fs.FileMode `json:"perm"`
	// Modified is the file's time, or zero for the present.
	Modified time.Time `json:"modified,omitzero"`
	// Parents makes the folders above.
	Parents bool `json:"parents,omitempty"`
}

// Unpack asks to unpack a tar into a folder, which is made if it is missing.
type Unpack struct {
	Path Path `json:"path"`
	// Parents makes the folders above.
	Parents bool `json:"parents,omitempty"`
}

// Unpacked answers the tar of an Unpack.
type Unpacked struct {
	Entries int   `json:"entries"`
	Bytes   int64 `json:"bytes"`
	// Skipped counts the devices and FIFOs that were left out.
	Skipped int `json:"skipped"`
}
