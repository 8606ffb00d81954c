package archive_test

import (
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rouse-vm/rouse/ignite/image/archive"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func named(name, platform string) it.Image {
	image := it.Of(it.File("name", name+platform))
	image.Name, image.Platform = name, platform
	return image
}

func TestAnIndexGivesItsImageForThisPlatform(t *testing.T) {
	ours, arm := named("", "linux/amd64"), named("", "linux/arm64/v8")
	files := it.Files{}
	index := files.AddIndex(files.AddImage(named("", "linux/amd64/v3")), it.Files{}.AddImage(arm), files.AddImage(ours),
		files.AddImage(named("", "windows/amd64")), files.AddImage(named("", "unknown/unknown")))
	signature := files.AddBlob("application/vnd.oci.image.manifest.v1+json",
		[]byte(`{"config":{"mediaType":"application/vnd.oci.empty.v1+json","digest":"`+it.Digest(nil)+`"}}`))
	wantImage(t, files.WithIndex(signature, index).Tar(), "", ours)
	wantImage(t, it.Layout(arm, ours).Tar(), "", ours)
	wantImage(t, it.OldDockerSave(arm, ours).Tar(), "", ours)
}

func TestOtherPlatformsAreRefusedByName(t *testing.T) {
	arm := named("", "linux/arm64")
	wantError(t, it.Layout(arm, named("", "windows/amd64")).Tar(), "", `"linux/arm64", "windows/amd64"`, "--platform linux/amd64")
	wantError(t, it.OldDockerSave(arm).Tar(), "", `is for "linux/arm64"`)

	// Docker saves a whole index, but only the blobs that it pulled.
	files := it.Files{}
	index := files.AddIndex(it.Files{}.AddImage(named("", "linux/amd64")), files.AddImage(arm))
	wantError(t, files.WithIndex(index).Tar(), "", "lacks", "--platform linux/amd64")
}

func TestSeveralImagesNeedAChoice(t *testing.T) {
	web, db, nameless := named("docker.io/library/web:latest", ""), named("example.test/db:17", ""), named("", "")
	for _, files := range []it.Files{it.Layout(web, db, nameless), it.OldDockerSave(web, db, nameless)} {
		data := files.Tar()
		wantError(t, data, "", "--select", web.Name, db.Name, nameless.ID())
		wantError(t, data, "db", `no image "db"`, db.Name)
		wantImage(t, data, "web", web)
		wantImage(t, data, "example.test/db:17", db)
		wantImage(t, data, "17", db)
		wantImage(t, data, nameless.ID(), nameless)
		wantImage(t, data, nameless.ID()[7:19], nameless)
	}

	again := web
	again.Name = "web:2"
	wantImage(t, it.DockerSave(web, again).Tar(), "", web)
}

func TestIndexesThatNestOrMultiplyAreRefused(t *testing.T) {
	nest := func(depth, width int) []byte {
		files := it.Files{}
		entry := files.AddImage(mixed)
		for range depth {
			entry = files.AddIndex(slices.Repeat([]v1.Descriptor{entry}, width)...)
		}
		return files.WithIndex(entry).Tar()
	}
	wantImage(t, nest(archive.MaxIndexDepth, 1), "", mixed)
	wantError(t, nest(archive.MaxIndexDepth+1, 1), "", "nest deeper")
	wantError(t, nest(archive.MaxIndexDepth, 50), "", "limit of 4096 manifests")
}
