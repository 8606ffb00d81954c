package workspace

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/durable"
)

const (
	// sealed is by stamp, so a value and its description can never be mismatched.
	sealed = store.Table[[]byte]("secret-values")

	maxSecretBytes = 64 << 10

	// The key file is its version (1), then an AES-256 key (32).
	keyVersion  = 1
	keyFileSize = 1 + 32
)

// Stamp tells one value of a secret from every other, and says nothing about it.
// A version would not do: it starts again when a secret is removed and added.
type Stamp string

// Stamps has a Stamp for each of some secrets, by name.
type Stamps map[string]Stamp

type secret struct {
	api.Secret
	Stamp Stamp `json:"stamp"`
}

// Vault holds the secrets, sealed with AES-GCM under a key that is not in the database.
type Vault struct {
	shelf shelf[secret]
	aead  cipher.AEAD
}

// OpenVault opens the secrets in a database, and makes the key file at first use.
func OpenVault(db *store.DB, keyPath string) (Vault, error) {
	v := Vault{shelf: shelf[secret]{db, "secrets", "secret"}}
	file, err := os.ReadFile(keyPath)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = v.makeKey(keyPath)
	}
	if err != nil {
		return v, err
	}
	if len(file) != keyFileSize || file[0] != keyVersion {
		return v, fmt.Errorf("%s is damaged, or from a newer version of Rouse", keyPath)
	}
	block, err := aes.NewCipher(file[1:])
	if err == nil {
		v.aead, err = cipher.NewGCMWithRandomNonce(block)
	}
	return v, err
}

func (v Vault) makeKey(path string) ([]byte, error) {
	if count, err := sealed.Count(v.shelf.db); err != nil {
		return nil, err
	} else if count > 0 {
		return nil, fmt.Errorf("%s is missing, and the database has %d secrets sealed with it: restore the file", path, count)
	}
	file := make([]byte, keyFileSize)
	_, _ = rand.Read(file)
	file[0] = keyVersion
	return file, durable.WriteFile(path, file, 0o600)
}

// Put stores a value. Storing the present value again changes nothing.
func (v Vault) Put(name, value string) (api.Secret, error) {
	if err := spec.CheckSecretName("name", name); err != nil {
		return api.Secret{}, err
	}
	if value == "" || len(value) > maxSecretBytes || strings.ContainsRune(value, 0) {
		return api.Secret{}, api.Invalid("value", "must be 1 byte to %s of text with no NUL, because it becomes a variable", api.Size(maxSecretBytes))
	}
	old, found, err := v.shelf.table.Get(v.shelf.db, name)
	if err != nil {
		return api.Secret{}, err
	}
	next := secret{api.Secret{Name: name, Version: old.Version + 1, UpdatedAt: time.Now().UTC()}, Stamp(rand.Text())}
	changes := []store.Change{sealed.Put(string(next.Stamp), v.aead.Seal(nil, nil, []byte(value), []byte(name)))}
	if found {
		if present, err := v.unseal(old); err == nil && subtle.ConstantTimeCompare([]byte(present), []byte(value)) == 1 {
			return old.Secret, nil
		}
		changes = append(changes, sealed.Delete(string(old.Stamp)))
	}
	return next.Secret, v.shelf.put(name, next, changes...)
}

// All describes the secrets, by name.
func (v Vault) All() ([]api.Secret, error) {
	stored, err := v.shelf.all()
	described := make([]api.Secret, len(stored))
	for i, s := range stored {
		described[i] = s.Secret
	}
	return described, err
}

// Remove deletes a secret.
func (v Vault) Remove(name string) error {
	s, err := v.shelf.get(name)
	if err != nil {
		return err
	}
	return v.shelf.remove(name, sealed.Delete(string(s.Stamp)))
}

// Stamps returns the present stamps of secrets, which must all exist.
func (v Vault) Stamps(names []string) (Stamps, error) {
	stamps := make(Stamps, len(names))
	for _, name := range names {
		s, err := v.shelf.get(name)
		if err != nil {
			return nil, err
		}
		stamps[name] = s.Stamp
	}
	return stamps, nil
}

// Reveal returns the present values of secrets, with their stamps. It must not
// run at the same time as Put or Remove.
func (v Vault) Reveal(names []string) ([]protocol.Secret, Stamps, error) {
	values, stamps := make([]protocol.Secret, len(names)), make(Stamps, len(names))
	for i, name := range names {
		s, err := v.shelf.get(name)
		if err == nil {
			values[i].Name, stamps[name] = name, s.Stamp
			values[i].Value, err = v.unseal(s)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return values, stamps, nil
}

func (v Vault) unseal(s secret) (string, error) {
	box, _, err := sealed.Get(v.shelf.db, string(s.Stamp))
	if err != nil {
		return "", err
	}
	value, err := v.aead.Open(nil, nil, box, []byte(s.Name))
	if err != nil {
		return "", fmt.Errorf("secret %s was sealed with another key, or is damaged: set it again", s.Name)
	}
	return string(value), nil
}
