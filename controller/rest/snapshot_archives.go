package rest

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/snapfile"
)

func (s *server) registerSnapshotArchives() {
	const tag = "Snapshots"
	export := route(http.MethodGet, "/v1/snapshots/{id}/archive", tag, "exportSnapshot", "Read a snapshot's files, image and settings, as an archive")
	export.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: binaryContent(snapfile.MediaType)}}
	s.stream(export, s.exportSnapshot)

	upload := route(http.MethodPost, "/v1/snapshots/import", tag, "importSnapshot", "Create a sandbox from a snapshot's archive")
	upload.RequestBody = &huma.RequestBody{Required: true, Content: binaryContent(snapfile.MediaType)}
	upload.Responses = map[string]*huma.Response{"202": {Description: "Accepted", Content: content[api.Operation](s, "application/json")}}
	for _, p := range [][3]string{
		{"name", huma.TypeString, "By default the original's."},
		{"cpus", huma.TypeInteger, "By default the original's."},
		{"memory", huma.TypeString, "A size like 512MiB. By default the original's."},
		{"runtime", huma.TypeString, "microvm or gvisor. By default that of new sandboxes."},
		{"node", huma.TypeString, "In a cluster, the node to put it on. By default one with room."},
		{"trust", huma.TypeBoolean, "Take the archive's list of secrets, network policy and public ports too."},
	} {
		upload.Parameters = append(upload.Parameters, &huma.Param{Name: p[0], In: "query", Schema: &huma.Schema{Type: p[1]}, Description: p[2]})
	}
	s.stream(upload, s.importSnapshot)
}

func (s *server) exportSnapshot(w http.ResponseWriter, r *http.Request) error {
	archive, err := s.controller.ExportSnapshot(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	defer archive.Close()
	// A failure before the first byte can still be told.
	buffered := bufio.NewReader(archive)
	if _, err := buffered.Peek(1); err != nil {
		return err
	}
	return sendDownload(w, r, snapfile.MediaType, io.NopCloser(buffered))
}

func (s *server) importSnapshot(w http.ResponseWriter, r *http.Request) error {
	request, err := importRequest(r.URL.Query())
	if err != nil {
		return err
	}
	archive, err := boundedUpload(w, r, snapfile.MaxSize)
	if err != nil {
		return err
	}
	op, err := s.controller.ImportSnapshot(r.Context(), request, archive)
	if err != nil {
		return err
	}
	noteOperation(r.Context(), op)
	w.Header().Set("Location", "/v1/operations/"+op.ID)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	return writeJSON(w, op)
}

func importRequest(query url.Values) (request api.ImportRequest, err error) {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch value := query.Get(name); name {
		case "name":
			request.Name = value
		case "node":
			request.Node = value
		case "cpus":
			if request.CPUs, err = strconv.Atoi(value); err != nil {
				return request, api.Invalid(name, "%.64q is not a whole number", value)
			}
		case "memory":
			if request.Memory, err = api.ParseSize(value); err != nil {
				return request, api.Invalid(name, "%v", err)
			}
		case "runtime":
			if request.Runtime = value; value != "microvm" && value != "gvisor" {
				return request, api.Invalid(name, "is %.64q; it must be microvm or gvisor", value)
			}
		case "trust":
			if request.Trust, err = strconv.ParseBool(value); err != nil {
				return request, api.Invalid(name, "is %.64q; it must be true or false", value)
			}
		default:
			return request, api.Errorf(api.CodeInvalid, "%.64q is not a known parameter: /openapi.json lists them", name)
		}
	}
	return request, nil
}
