package rfc2136

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/internal/textfile"
)

// key is a TSIG key, spelled as package dns wants it.
type key struct{ name, algorithm, secret string }

var (
	// A secret can hold //, so quoted text is matched first, and kept.
	comments   = regexp.MustCompile(`("[^"]*")|(?m:(?:#|//).*$)|(?s:/\*.*?\*/)`)
	keyClause  = regexp.MustCompile(`(?is)^\s*key\s+"?([^\s"{}]+)"?\s*\{([^{}]*)\}\s*;?\s*$`)
	statement  = regexp.MustCompile(`(\w+)\s+"?([^\s";]+)"?\s*;`)
	algorithms = []string{dns.HmacSHA1, dns.HmacSHA224, dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}
)

func readKey(path string) (key, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return key{}, err
	}
	k, err := parseKey(text)
	if err != nil {
		return key{}, fmt.Errorf("%s: %w", path, err)
	}
	return k, nil
}

// parseKey quotes nothing in its errors, since any part may be the secret.
func parseKey(text string) (k key, err error) {
	clause := keyClause.FindStringSubmatch(comments.ReplaceAllString(text, "$1"))
	if clause == nil {
		return k, errors.New(`it must hold one key, as tsig-keygen writes it: key "NAME" { algorithm hmac-sha256; secret "BASE64"; };`)
	}
	k.name = dns.CanonicalName(clause[1])
	for _, match := range statement.FindAllStringSubmatch(clause[2], -1) {
		switch strings.ToLower(match[1]) {
		case "algorithm":
			k.algorithm = dns.CanonicalName(match[2])
		case "secret":
			k.secret = match[2]
		}
	}
	if _, valid := dns.IsDomainName(k.name); !valid {
		return key{}, errors.New("the key's name is not a DNS name")
	}
	if !slices.Contains(algorithms, k.algorithm) {
		return key{}, errors.New("the algorithm must be hmac-sha1, -sha224, -sha256, -sha384 or -sha512")
	}
	if secret, err := base64.StdEncoding.DecodeString(k.secret); err != nil || len(secret) == 0 {
		return key{}, errors.New("the secret is missing, or is not base64")
	}
	return k, nil
}
