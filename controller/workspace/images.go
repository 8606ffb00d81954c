package workspace

import (
	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store"
)

// Images are the names of images.
type Images struct {
	shelf shelf[api.Image]
	base  api.Image
}

// NewImages returns the images in a database, with the built-in one.
func NewImages(db *store.DB, base api.Image) Images {
	base.Name = spec.BaseImage
	return Images{shelf[api.Image]{db, "images", "image"}, base}
}

// Get reads the image that a name stands for now.
func (i Images) Get(name string) (api.Image, error) {
	if name == spec.BaseImage {
		return i.base, nil
	}
	return i.shelf.get(name)
}

// All lists the built-in image, then the others by name.
func (i Images) All() ([]api.Image, error) {
	imported, err := i.shelf.all()
	return append([]api.Image{i.base}, imported...), err
}

// CheckName checks that an image could be stored under a name.
func (i Images) CheckName(name string) error {
	if name == spec.BaseImage {
		return api.Invalid("name", "%q is the built-in image: choose another name", name)
	}
	if err := spec.CheckImageName("name", name); err != nil {
		return err
	}
	return i.shelf.checkRoom(name)
}

// Put points a name, which CheckName has passed, at an image.
func (i Images) Put(image api.Image) error {
	return i.shelf.put(image.Name, image)
}

// Remove deletes a name.
func (i Images) Remove(name string) error {
	if name == spec.BaseImage {
		return api.Invalid("name", "%q is built in, and cannot be removed", name)
	}
	return i.shelf.remove(name)
}
