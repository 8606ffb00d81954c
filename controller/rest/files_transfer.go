package rest

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/tree"
)

const (
	bytesType = "application/octet-stream"
	tarType   = "application/x-tar"

	// downloadStall is how long a caller that reads nothing can keep a sandbox awake.
	downloadStall  = 5 * time.Minute
	downloadBuffer = 256 << 10
)

func (s *server) registerTransfers() {
	parents := queryParam("parents", huma.TypeBoolean, "Make the folders above if they are missing.")
	ok := func(content map[string]*huma.MediaType) map[string]*huma.Response {
		return map[string]*huma.Response{"200": {Description: "OK", Content: content}}
	}

	op := route(http.MethodGet, filesPath+"/content", filesTag, "readFile", "Read a file")
	op.Responses = ok(binaryContent(bytesType))
	s.transfer(op, s.readFile)

	op = route(http.MethodPut, filesPath+"/content", filesTag, "writeFile", "Replace or create a file, atomically")
	op.Parameters = []*huma.Param{
		queryParam("mode", huma.TypeString, "A new file's permissions in octal. 644 by default."),
		queryParam("modified_at", huma.TypeString, "The file's time, as in RFC 3339. The present by default."),
		parents,
	}
	op.RequestBody = &huma.RequestBody{Content: binaryContent(bytesType)}
	op.Responses = ok(content[api.FileInfo](s, "application/json"))
	s.transfer(op, s.writeFile)

	op = route(http.MethodGet, filesPath+"/archive", filesTag, "readTree", "Read what a folder holds, as a tar")
	op.Responses = ok(binaryContent(tarType))
	s.transfer(op, s.readTree)

	op = route(http.MethodPut, filesPath+"/archive", filesTag, "writeTree", "Merge a tar into a folder")
	op.Parameters = []*huma.Param{parents}
	op.RequestBody = &huma.RequestBody{Required: true, Content: binaryContent(tarType)}
	op.Responses = ok(content[api.Unpacked](s, "application/json"))
	s.transfer(op, s.writeTree)
}

func queryParam(name, kind, description string) *huma.Param {
	return &huma.Param{Name: name, In: "query", Description: description, Schema: &huma.Schema{Type: kind}}
}

// transfer adds a stream route that takes a path, and no parameter that op does not list.
func (s *server) transfer(op huma.Operation, handle func(http.ResponseWriter, *http.Request, FilePath) error) {
	path := queryParam("path", huma.TypeString, "An absolute path in the sandbox.")
	path.Required = true
	op.Parameters = append(op.Parameters, path)
	s.stream(needs(op, api.CapabilityFiles), func(w http.ResponseWriter, r *http.Request) error {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			return api.Errorf(api.CodeInvalid, "the query is not percent-encoded: %v", err)
		}
		for name := range query {
			if !slices.ContainsFunc(op.Parameters, func(p *huma.Param) bool { return p.Name == name }) {
				return api.Invalid(name, "unknown query parameter")
			}
		}
		if r.ContentLength > tree.MaxBytes {
			return &http.MaxBytesError{Limit: tree.MaxBytes}
		}
		return handle(w, r, FilePath{SandboxPath{r.PathValue("sb")}, query.Get("path")})
	})
}

func (s *server) readFile(w http.ResponseWriter, r *http.Request, at FilePath) error {
	return s.withFiles(r.Context(), at, func(g *guest.Client) error {
		content, size, err := g.ReadFile(r.Context(), at.Path)
		if err != nil {
			return err
		}
		if size >= 0 {
			w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		}
		return sendDownload(w, r, bytesType, content)
	})
}

func (s *server) readTree(w http.ResponseWriter, r *http.Request, at FilePath) error {
	return s.withFiles(r.Context(), at, func(g *guest.Client) error {
		archive, err := g.Pack(r.Context(), at.Path)
		if err != nil {
			return err
		}
		return sendDownload(w, r, tarType, archive)
	})
}

func sendDownload(w http.ResponseWriter, r *http.Request, mediaType string, content io.ReadCloser) error {
	defer content.Close()
	w.Header().Set("Content-Type", mediaType)
	if r.Method == http.MethodHead {
		return nil
	}
	conn := http.NewResponseController(w)
	defer func() { _ = conn.SetWriteDeadline(time.Time{}) }()
	_, err := io.CopyBuffer(impatientWriter{w, conn}, content, make([]byte, downloadBuffer))
	return err
}

type impatientWriter struct {
	body io.Writer
	conn *http.ResponseController
}

func (w impatientWriter) Write(data []byte) (int, error) {
	_ = w.conn.SetWriteDeadline(time.Now().Add(downloadStall))
	return w.body.Write(data)
}

func (s *server) writeFile(w http.ResponseWriter, r *http.Request, at FilePath) (err error) {
	query := r.URL.Query()
	request := protocol.Write{Path: protocol.Path(at.Path)}
	if request.Perm, err = parseMode(query.Get("mode"), 0o644); err != nil {
		return err
	}
	if request.Parents, err = wantsParents(query); err != nil {
		return err
	}
	if text := query.Get("modified_at"); text != "" {
		if request.Modified, err = time.Parse(time.RFC3339, text); err != nil {
			return api.Invalid("modified_at", "must be a time like 2026-01-31T12:00:00Z")
		}
	}
	return s.withFiles(r.Context(), at, func(g *guest.Client) error {
		info, err := g.WriteFile(r.Context(), request, uploadOf(w, r))
		if err != nil {
			return err
		}
		return writeJSON(w, fileInfo(info))
	})
}

func (s *server) writeTree(w http.ResponseWriter, r *http.Request, at FilePath) error {
	parents, err := wantsParents(r.URL.Query())
	if err != nil {
		return err
	}
	return s.withFiles(r.Context(), at, func(g *guest.Client) error {
		done, err := g.Unpack(r.Context(), protocol.Unpack{Path: protocol.Path(at.Path), Parents: parents}, uploadOf(w, r))
		if err != nil {
			return err
		}
		return writeJSON(w, api.Unpacked{Entries: done.Entries, Bytes: api.Size(done.Bytes), Skipped: done.Skipped})
	})
}

func wantsParents(query url.Values) (bool, error) {
	if !query.Has("parents") {
		return false, nil
	}
	wanted, err := strconv.ParseBool(query.Get("parents"))
	if err != nil {
		return false, api.Invalid("parents", "must be true or false")
	}
	return wanted, nil
}

func uploadOf(w http.ResponseWriter, r *http.Request) io.Reader {
	return callerBody{stallGuard{body: http.MaxBytesReader(w, r.Body, tree.MaxBytes), conn: http.NewResponseController(w)}}
}

// callerBody keeps a body that fails from being blamed on the sandbox.
type callerBody struct{ io.Reader }

func (b callerBody) Read(data []byte) (int, error) {
	n, err := b.Reader.Read(data)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return n, problemFor(err).body
	} else if err != nil && !errors.Is(err, io.EOF) {
		return n, api.Errorf(api.CodeInvalid, "the request body was cut short, or paused for %s", api.Duration(uploadStall))
	}
	return n, err
}
