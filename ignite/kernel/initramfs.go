package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Initramfs packs the agent, as /init, and the kernel's modules.
func (k Kernel) Initramfs(agent []byte) ([]byte, error) {
	if isDynamic(agent) {
		return nil, errors.New("rouse-guest is linked dynamically, and a guest has no libraries to start it with: build it with CGO_ENABLED=0, as `make build` does")
	}
	var archive bytes.Buffer
	addFile(&archive, "/init", unix.S_IFREG|0o755, agent)
	addFile(&archive, protocol.ModulesDir, unix.S_IFDIR|0o755, nil)
	for i, path := range k.Modules {
		module, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		addFile(&archive, fmt.Sprintf("%s/%02d-%s", protocol.ModulesDir, i, filepath.Base(path)), unix.S_IFREG|0o644, module)
	}
	addFile(&archive, "TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

func isDynamic(program []byte) bool {
	file, err := elf.NewFile(bytes.NewReader(program))
	return err == nil && slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// addFile appends an entry in the kernel's "newc" cpio format, owned by root.
func addFile(archive *bytes.Buffer, name string, mode int, data []byte) {
	archive.WriteString("070701")
	// inode, mode, uid, gid, links, mtime, size, four device numbers, name size, checksum
	for _, field := range []int{0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(archive, "%08x", field)
	}
	for _, part := range [][]byte{append([]byte(name), 0), data} {
		archive.Write(part)
		archive.Write(make([]byte, -archive.Len()&3))
	}
}
