package imagesource

import (
	"strings"
	"testing"

	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func TestReferencesAndPathsAreToldApart(t *testing.T) {
	t.Chdir(it.Files{"nginx/index.json": nil, "app:1": nil, "out.d/app": nil}.Dir(t))
	digest, padded := "app@"+it.Digest(nil), " nginx:1.27\r"
	for source, want := range map[string]location{
		"nginx":                  {path: "nginx"},
		"app:1":                  {path: "app:1"},
		"docker-archive:app:1":   {path: "app:1"},
		"-":                      {path: "-"},
		"docker://nginx":         {reference: "nginx"},
		"nginx:1.27":             {reference: "nginx:1.27"},
		padded:                   {reference: "nginx:1.27"},
		digest:                   {reference: digest},
		"registry.test/team/app": {reference: "registry.test/team/app"},
		"localhost:5000/app":     {reference: "localhost:5000/app"},
	} {
		if got, err := locate(source); err != nil || got != want {
			t.Errorf("%q: got %+v, %v", source, got, err)
		}
	}
	for _, mistyped := range []string{
		"ngnix", "build/app", "app.tar", "app.tra", "APP.TAR.GZ", "app:2.tar", "app.tar:v1", "./app:2", "../app", "/none/app:1",
		"~/app", "out.d/ap", "images.d/", "images.d/app.tgz", "oci:layout",
	} {
		if got, err := locate(mistyped); err == nil || !strings.Contains(err.Error(), "no such file") {
			t.Errorf("%q: got %+v, %v", mistyped, got, err)
		}
	}
	for source, want := range map[string]string{"redis": "redis:latest", "https://registry.test/app": "HOST/NAME:TAG", "": "give a"} {
		if _, err := locate(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", source, err, want)
		}
	}
}

func FuzzLocate(f *testing.F) {
	f.Add("registry.test/app:1")
	f.Add("./app.tar")
	f.Fuzz(func(t *testing.T, source string) {
		got, err := locate(source)
		if err == nil && (got.path == "") == (got.reference == "") {
			t.Errorf("got %+v", got)
		}
		if got.reference != "" && strings.ContainsAny(source[:1], "./~") {
			t.Errorf("the path %q would be looked up", source)
		}
	})
}
