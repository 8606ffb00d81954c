package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/tree"
)

const (
	// maxPageText cuts a page of long names and links short, to fit one message.
	maxPageText = 1 << 20
	namesAtOnce = 1024
)

func list(request protocol.List) (protocol.Listing, error) {
	var page protocol.Listing
	if request.Limit < 1 || request.Limit > protocol.MaxListing {
		return page, tree.Refusal(fmt.Sprintf("a page may have 1 to %d entries", protocol.MaxListing))
	}
	names, err := firstNames(string(request.Path), string(request.After), request.Limit+1)
	if err != nil {
		return page, err
	}
	text := 0
	for i, name := range names {
		if i == request.Limit || text > maxPageText {
			page.Next = protocol.Path(names[i-1])
			break
		}
		path := string(request.Path) + "/" + name
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return page, err
		}
		file := describe(path, info)
		page.Files = append(page.Files, file)
		text += len(file.Name) + len(file.Target)
	}
	return page, nil
}

// firstNames returns, in order, the first count names of a folder that sort
// after after. It holds about twice as many, however large the folder.
func firstNames(path, after string, count int) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var names []string
	for {
		batch, err := dir.Readdirnames(namesAtOnce)
		end := errors.Is(err, io.EOF)
		if err != nil && !end {
			return nil, err
		}
		names = append(names, slices.DeleteFunc(batch, func(name string) bool { return name <= after })...)
		if end || len(names) >= 2*count {
			slices.Sort(names)
			names = names[:min(len(names), count)]
		}
		if end {
			return names, nil
		}
	}
}
