package workspace

import (
	"reflect"

	"github.com/rouse-vm/rouse/api"
)

// mirror makes a shelf hold these and no others, and writes only what differs.
func (s shelf[T]) mirror(wanted []T, nameOf func(T) string) error {
	stored, err := s.all()
	if err != nil {
		return err
	}
	spare := make(map[string]T, len(stored))
	for _, value := range stored {
		spare[nameOf(value)] = value
	}
	for _, value := range wanted {
		if old, found := spare[nameOf(value)]; !found || !reflect.DeepEqual(old, value) {
			s.db.Write(s.table.Put(nameOf(value), value))
		}
		delete(spare, nameOf(value))
	}
	for name := range spare {
		s.db.Write(s.table.Delete(name))
	}
	return nil
}

// Imported is All without the built-in image.
func (i Images) Imported() ([]api.Image, error) { return i.shelf.all() }

// Mirror replaces the names with those that another node has checked.
func (i Images) Mirror(images []api.Image) error {
	return i.shelf.mirror(images, func(image api.Image) string { return image.Name })
}

// Mirror replaces the templates with those that another node has checked.
func (t Templates) Mirror(templates []api.Template) error {
	return t.shelf.mirror(templates, func(template api.Template) string { return template.Name })
}

// OpenSecret is a secret with its value, on its way to another node's vault.
type OpenSecret struct {
	api.Secret
	Stamp Stamp  `json:"stamp"`
	Value string `json:"value"`
}

// Open returns every secret. It must not run at the same time as Put or Remove.
func (v Vault) Open() ([]OpenSecret, error) {
	stored, err := v.shelf.all()
	opened := make([]OpenSecret, len(stored))
	for i := 0; i < len(stored) && err == nil; i++ {
		opened[i] = OpenSecret{Secret: stored[i].Secret, Stamp: stored[i].Stamp}
		opened[i].Value, err = v.unseal(stored[i])
	}
	return opened, err
}

// Mirror replaces the secrets, and returns the names of those that came, went or changed.
func (v Vault) Mirror(opened []OpenSecret) (changed []string, err error) {
	stored, err := v.shelf.all()
	if err != nil {
		return nil, err
	}
	spare := make(map[Stamp]string, len(stored))
	for _, s := range stored {
		spare[s.Stamp] = s.Name
	}
	wanted := make([]secret, len(opened))
	for i, s := range opened {
		if wanted[i] = (secret{s.Secret, s.Stamp}); spare[s.Stamp] == "" {
			v.shelf.db.Write(sealed.Put(string(s.Stamp), v.aead.Seal(nil, nil, []byte(s.Value), []byte(s.Name))))
			changed = append(changed, s.Name)
		}
		delete(spare, s.Stamp)
	}
	for stamp, name := range spare {
		v.shelf.db.Write(sealed.Delete(string(stamp)))
		changed = append(changed, name)
	}
	return changed, v.shelf.mirror(wanted, func(s secret) string { return s.Name })
}
