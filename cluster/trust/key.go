// Package trust derives all that the members of a cluster trust each other by from
// one key: their certificates, the admin token, and the seal on what they put in Redis.
package trust

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/rouse-vm/rouse/internal/textfile"
)

// A key is not stretched, so it has to be long enough to be random.
var keyPattern = regexp.MustCompile(`^[A-Za-z0-9._~+/=-]{32,256}$`)

// ErrForeign is the error for what was not sealed with this key and label.
var ErrForeign = errors.New("it was not sealed with this cluster key")

// Key is a cluster's key.
type Key struct{ secret []byte }

// ReadKey reads a key file.
func ReadKey(path string) (Key, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return Key{}, err
	}
	key, err := ParseKey(text)
	if err != nil {
		return key, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// ParseKey reads a key from its text. The error does not repeat it.
func ParseKey(text string) (Key, error) {
	if text = strings.TrimSpace(text); !keyPattern.MatchString(text) {
		return Key{}, errors.New("a key is one random word of 32 to 256 ASCII letters, digits or ._~+/=-, as from `head -c 32 /dev/urandom | base64`")
	}
	return Key{[]byte(text)}, nil
}

func (k Key) derive(purpose string) []byte {
	// It fails only for a length that is out of range.
	derived, _ := hkdf.Key(sha256.New, k.secret, nil, "rouse cluster v1: "+purpose, 32)
	return derived
}

// AdminToken is the same on every member, and tells nothing of the key.
func (k Key) AdminToken() string {
	return strings.ToLower(base32.StdEncoding.EncodeToString(k.derive("admin token"))[:26])
}

// Sealer encrypts and authenticates.
type Sealer struct{ aead cipher.AEAD }

// Sealer returns the cluster's sealer for one kind of data.
func (k Key) Sealer(kind string) Sealer {
	// Neither call can fail for a key of this size.
	block, _ := aes.NewCipher(k.derive("seal " + kind))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return Sealer{aead}
}

// Seal binds data to a label, so that it cannot be moved to another.
func (s Sealer) Seal(label string, data []byte) []byte {
	return s.aead.Seal(nil, nil, data, []byte(label))
}

// Open is the reverse of Seal.
func (s Sealer) Open(label string, sealed []byte) ([]byte, error) {
	data, err := s.aead.Open(nil, nil, sealed, []byte(label))
	if err != nil {
		return nil, ErrForeign
	}
	return data, nil
}
