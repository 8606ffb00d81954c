package imagesource

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

// useDockerConfig also hides the logins of whoever runs the test.
func useDockerConfig(t *testing.T, config []byte) {
	t.Helper()
	t.Setenv("DOCKER_AUTH_CONFIG", "")
	t.Setenv("DOCKER_CONFIG", it.Files{"config.json": config}.Dir(t))
}

func TestAPullByTagOrDigestTakesThisPlatform(t *testing.T) {
	useDockerConfig(t, nil)
	registry, arm := it.NewRegistry(t, ""), named("", "linux/arm64")
	index := it.Index(t, arm, web)
	digest, err := index.Digest()
	if err != nil {
		t.Fatal(err)
	}
	tagged := registry.Push(t, "team/web:1", index)
	wantImage(t, tagged, Options{}, web)
	wantImage(t, fmt.Sprintf("docker://%s/team/web@%s", registry.Host, digest), Options{}, web)
	wantImage(t, registry.Push(t, "db:1", it.Single(t, db)), Options{}, db)

	wantError(t, registry.Push(t, "arm:index", it.Index(t, arm)), Options{}, `is for "linux/arm64"`)
	wantError(t, registry.Push(t, "arm:single", it.Single(t, arm)), Options{}, `is for "linux/arm64"`)
	wantError(t, registry.Host+"/team/web:2", Options{}, "no such image")
	wantError(t, registry.Host+"/Team/web:1", Options{}, "lower case")
	wantError(t, tagged, Options{Select: "web"}, "select:")
}

func TestAPullUsesDockersLogin(t *testing.T) {
	registry := it.NewRegistry(t, "open:sesame")
	reference := registry.Push(t, "web:1", it.Single(t, web))

	useDockerConfig(t, nil)
	wantError(t, reference, Options{}, "you have none: run `docker login "+registry.Host)
	useDockerConfig(t, registry.DockerConfig("wrong"))
	wantError(t, reference, Options{}, "login was refused")
	useDockerConfig(t, []byte("{"))
	wantError(t, reference, Options{}, "config.json")
	useDockerConfig(t, registry.DockerConfig("open:sesame"))
	wantImage(t, reference, Options{}, web)

	useDockerConfig(t, fmt.Appendf(nil, `{"credHelpers": {%q: "test"}}`, registry.Host))
	wantError(t, reference, Options{}, "docker-credential-test")
	helper := it.Save(t, "docker-credential-test", fmt.Appendf(nil, "#!/bin/sh\necho '{\"Username\":%q,\"Secret\":\"open:sesame\"}'\n", it.User))
	if err := os.Chmod(helper, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", filepath.Dir(helper))
	wantImage(t, reference, Options{}, web)
}

func TestALayerDamagedOnTheWayIsNamed(t *testing.T) {
	useDockerConfig(t, nil)
	registry, blob := it.NewRegistry(t, ""), web.Layers[0].Blob
	registry.Push(t, "web:1", it.Single(t, web))
	for _, served := range [][]byte{make([]byte, len(blob)), blob[:10]} {
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, it.Digest(blob)) {
				_, _ = w.Write(served)
				return
			}
			registry.Handler.ServeHTTP(w, r)
		}))
		defer front.Close()
		wantError(t, front.Listener.Addr().String()+"/web:1", Options{}, "layer "+it.Digest(blob))
	}
}
