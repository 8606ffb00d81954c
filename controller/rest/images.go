package rest

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

// The limits on an image upload.
const (
	maxImageArchive = 64 * api.GiB
	uploadStall     = 5 * time.Minute
)

func (s *server) registerImages() {
	const tag, one = "Images", "/v1/images/{name}"
	huma.Register(s.api, route(http.MethodGet, "/v1/images", tag, "listImages", "List images"),
		func(ctx context.Context, _ *struct{}) (*reply[api.Page[api.Image]], error) {
			return answerList(s.controller.Images(ctx))
		})
	huma.Register(s.api, route(http.MethodDelete, one, tag, "removeImage", "Remove an image's name"),
		func(ctx context.Context, in *NamePath) (*struct{}, error) {
			return nil, s.controller.RemoveImage(ctx, in.Name)
		})

	upload := route(http.MethodPut, one, tag, "importImage", "Import an image")
	upload.RequestBody = &huma.RequestBody{
		Description: "A tar of an OCI layout, or one from docker save.",
		Required:    true,
		Content:     binaryContent("application/x-tar"),
	}
	upload.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: content[api.Image](s, "application/json")}}
	s.stream(upload, s.importImage)
}

func (s *server) importImage(w http.ResponseWriter, r *http.Request) error {
	archive, err := boundedUpload(w, r, maxImageArchive)
	if err != nil {
		return err
	}
	image, err := s.controller.ImportImage(r.Context(), r.PathValue("name"), archive)
	if err != nil {
		return err
	}
	return writeJSON(w, image)
}

// boundedUpload returns a request's body, which may be neither over a limit nor silent for long.
func boundedUpload(w http.ResponseWriter, r *http.Request, limit api.Size) (io.Reader, error) {
	if r.ContentLength > int64(limit) {
		return nil, &http.MaxBytesError{Limit: int64(limit)}
	}
	return stallGuard{body: http.MaxBytesReader(w, r.Body, int64(limit)), conn: http.NewResponseController(w)}, nil
}

// stallGuard fails an upload that goes quiet, however long the whole of it takes.
type stallGuard struct {
	body io.Reader
	conn *http.ResponseController
}

func (g stallGuard) Read(data []byte) (int, error) {
	_ = g.conn.SetReadDeadline(time.Now().Add(uploadStall))
	// A deadline left in place would cancel the request while its image is converted.
	defer func() { _ = g.conn.SetReadDeadline(time.Time{}) }()
	return g.body.Read(data)
}
