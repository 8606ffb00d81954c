package tree

import (
	"archive/tar"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// xattrRecord starts the PAX key of an extended attribute, whose name follows in
// hex. Its value starts with "=", since PAX takes an empty one for none.
const xattrRecord = "ROUSE.xattr."

func readXattrs(path string, records map[string]string) error {
	names, err := sized(func(b []byte) (int, error) { return unix.Llistxattr(path, b) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	} else if err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		value, err := sized(func(b []byte) (int, error) { return unix.Lgetxattr(path, name, b) })
		if err != nil {
			return err
		}
		records[xattrRecord+hex.EncodeToString([]byte(name))] = "=" + value
	}
	return nil
}

// sized makes a system call that first tells how much room it needs.
func sized(call func([]byte) (int, error)) (string, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return "", err
	}
	buffer := make([]byte, size)
	if size, err = call(buffer); err != nil {
		return "", err
	}
	return string(buffer[:size]), nil
}

// restoreMetadata sets the owner first, since that clears setuid bits and file
// capabilities.
func restoreMetadata(path string, header *tar.Header) error {
	if err := unix.Lchown(path, header.Uid, header.Gid); err != nil {
		return err
	}
	for key, value := range header.PAXRecords {
		encoded, ok := strings.CutPrefix(key, xattrRecord)
		if !ok {
			continue
		}
		name, err := hex.DecodeString(encoded)
		if err == nil {
			err = unix.Lsetxattr(path, string(name), []byte(strings.TrimPrefix(value, "=")), 0)
		}
		if err != nil {
			return fmt.Errorf("%s: set the attribute %q: %w", path, name, err)
		}
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(path, uint32(header.Mode&0o7777)); err != nil {
			return err
		}
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

func makeNode(path string, header *tar.Header) error {
	var kind uint32
	switch header.Typeflag {
	case tar.TypeChar:
		kind = unix.S_IFCHR
	case tar.TypeBlock:
		kind = unix.S_IFBLK
	default:
		kind = unix.S_IFIFO
	}
	return unix.Mknod(path, kind|0o600, int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))))
}
