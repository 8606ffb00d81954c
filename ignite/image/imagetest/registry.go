package imagetest

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// User is the one user of a Registry that has a password.
const User = "tester"

// Registry is an image registry on loopback.
type Registry struct {
	// Host is its address, with the port.
	Host string
	// Handler serves it, for a test that puts faults in front.
	Handler http.Handler

	password string
}

// NewRegistry starts a registry. With a password, it serves only User.
func NewRegistry(tb testing.TB, password string) *Registry {
	tb.Helper()
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); password != "" && (user != User || given != password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	})
	server := httptest.NewServer(handler)
	tb.Cleanup(server.Close)
	return &Registry{Host: server.Listener.Addr().String(), Handler: handler, password: password}
}

// Push stores an image or an index as NAME:TAG, and returns its whole reference.
func (r *Registry) Push(tb testing.TB, nameAndTag string, content remote.Taggable) string {
	tb.Helper()
	reference := r.Host + "/" + nameAndTag
	login := &authn.Basic{Username: User, Password: r.password}
	if err := remote.Push(must(name.ParseReference(reference)), content, remote.WithAuth(login), remote.WithContext(tb.Context())); err != nil {
		tb.Fatal(err)
	}
	return reference
}

// DockerConfig is the config.json that docker login writes for the registry.
func (r *Registry) DockerConfig(password string) []byte {
	return fmt.Appendf(nil, "{\n\t\"auths\": {\n\t\t%q: {\n\t\t\t\"auth\": %q\n\t\t}\n\t}\n}\n",
		r.Host, base64.StdEncoding.EncodeToString([]byte(User+":"+password)))
}

// Index is an index of images, to push.
func Index(tb testing.TB, images ...Image) v1.ImageIndex {
	tb.Helper()
	return must(layout.ImageIndexFromPath(Layout(images...).Dir(tb)))
}

// Single is one image, to push.
func Single(tb testing.TB, img Image) v1.Image {
	tb.Helper()
	return must(Index(tb, img).Image(Files{}.AddImage(img).Digest))
}
