package rest

import (
	"context"
	"io/fs"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/tree"
)

const (
	filesTag  = "Files"
	filesPath = "/v1/sandboxes/{sb}/files"
)

// FilePath names a file in a sandbox.
type FilePath struct {
	SandboxPath
	Path string `query:"path" required:"true" doc:"An absolute path in the sandbox."`
}

func (s *server) registerFiles() {
	huma.Register(s.api, needs(route(http.MethodGet, filesPath, filesTag, "listFiles", "List a folder"), api.CapabilityFiles), s.listFiles)
	huma.Register(s.api, needs(route(http.MethodDelete, filesPath, filesTag, "removeFile", "Remove a file or folder"), api.CapabilityFiles), s.removeFile)
	huma.Register(s.api, needs(route(http.MethodGet, filesPath+"/stat", filesTag, "statFile", "Describe a file"), api.CapabilityFiles), s.statFile)
	huma.Register(s.api, needs(route(http.MethodPost, filesPath+"/mkdir", filesTag, "mkdir", "Make a folder"), api.CapabilityFiles), s.mkdir)
	s.registerTransfers()
}

// withFiles checks the path, wakes the sandbox, and keeps it awake while work runs.
func (s *server) withFiles(ctx context.Context, at FilePath, work func(*guest.Client) error) error {
	switch {
	case len(at.Path) > tree.MaxPath:
		return api.Invalid("path", "is %d bytes long; it may have 1 to %d", len(at.Path), tree.MaxPath)
	case !strings.HasPrefix(at.Path, "/"):
		return api.Invalid("path", "%q is not absolute; it must start with /", at.Path)
	case strings.Contains(at.Path, "\x00"):
		return api.Invalid("path", "may not hold a NUL byte")
	}
	lease, err := s.controller.Admit(ctx, at.Sandbox, true)
	if err != nil {
		return err
	}
	defer lease.Release()
	return fileProblem(work(lease.Guest()))
}

func (s *server) statFile(ctx context.Context, in *struct {
	FilePath
	Follow bool `query:"follow" doc:"Describe what a symbolic link leads to."`
},
) (*reply[api.FileInfo], error) {
	var info protocol.FileInfo
	err := s.withFiles(ctx, in.FilePath, func(g *guest.Client) (err error) {
		info, err = g.Stat(ctx, protocol.Stat{Path: protocol.Path(in.Path), Follow: in.Follow})
		return err
	})
	return answer(fileInfo(info), err)
}

func (s *server) listFiles(ctx context.Context, in *struct {
	FilePath
	Paged
},
) (*reply[api.Page[api.FileInfo]], error) {
	request := protocol.List{Path: protocol.Path(in.Path), Limit: in.Limit}
	if in.Limit == 0 {
		request.Limit = api.DefaultFilePage
	} else if in.Limit > api.MaxFilePage {
		return nil, api.Invalid("limit", "must be from 1 to %d", api.MaxFilePage)
	}
	if request.After.UnmarshalText([]byte(in.Cursor)) != nil {
		return nil, api.Invalid("cursor", "is not the next of an earlier page")
	}
	var page api.Page[api.FileInfo]
	err := s.withFiles(ctx, in.FilePath, func(g *guest.Client) error {
		listing, err := g.List(ctx, request)
		for _, file := range listing.Files {
			page.Items = append(page.Items, fileInfo(file))
		}
		next, _ := listing.Next.MarshalText()
		page.Next = string(next)
		return err
	})
	return answerPage(page, err)
}

func (s *server) removeFile(ctx context.Context, in *struct {
	FilePath
	Recursive bool `query:"recursive" doc:"Remove a folder with all that it holds."`
},
) (*struct{}, error) {
	return nil, s.withFiles(ctx, in.FilePath, func(g *guest.Client) error {
		return g.Remove(ctx, protocol.Remove{Path: protocol.Path(in.Path), Recursive: in.Recursive})
	})
}

func (s *server) mkdir(ctx context.Context, in *struct {
	FilePath
	Mode    string `query:"mode" doc:"Its permissions in octal. 755 by default."`
	Parents bool   `query:"parents" doc:"Also make the folders above, and accept a folder that is there."`
},
) (*reply[api.FileInfo], error) {
	perm, err := parseMode(in.Mode, 0o755)
	if err != nil {
		return nil, err
	}
	var info protocol.FileInfo
	err = s.withFiles(ctx, in.FilePath, func(g *guest.Client) (err error) {
		info, err = g.Mkdir(ctx, protocol.Mkdir{Path: protocol.Path(in.Path), Perm: perm, Parents: in.Parents})
		return err
	})
	return answer(fileInfo(info), err)
}

func parseMode(text string, byDefault fs.FileMode) (fs.FileMode, error) {
	if text == "" {
		return byDefault, nil
	}
	var bits api.FileMode
	if err := bits.UnmarshalText([]byte(text)); err != nil {
		return 0, api.Invalid("mode", "%v", err)
	}
	mode := fs.FileMode(bits).Perm()
	for bit, flag := range map[api.FileMode]fs.FileMode{syscall.S_ISUID: fs.ModeSetuid, syscall.S_ISGID: fs.ModeSetgid, syscall.S_ISVTX: fs.ModeSticky} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode, nil
}

func fileInfo(file protocol.FileInfo) api.FileInfo {
	info := api.FileInfo{
		Name: string(file.Name), Type: api.FileDevice, Size: api.Size(max(file.Size, 0)), Mode: api.FileMode(file.Mode & 0o7777),
		UID: file.UID, GID: file.GID, ModifiedAt: time.Unix(0, file.Modified).UTC(), Target: string(file.Target),
	}
	switch file.Mode & syscall.S_IFMT {
	case syscall.S_IFREG:
		info.Type = api.FileRegular
	case syscall.S_IFDIR:
		info.Type = api.FileDirectory
	case syscall.S_IFLNK:
		info.Type = api.FileSymlink
	case syscall.S_IFIFO:
		info.Type = api.FileFIFO
	case syscall.S_IFSOCK:
		info.Type = api.FileSocket
	}
	return info
}
