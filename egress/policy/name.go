package policy

import (
	"strings"
	"unicode/utf8"
)

// Name gives a name that a guest sent the spelling that entries have, or
// reports that it is no name. An address is none, in any notation.
func Name(given string) (string, bool) {
	name := given
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		if len(name) > maxEntry || !utf8.ValidString(name) {
			return "", false
		}
		var err error
		if name, err = spelling.ToASCII(name); err != nil {
			return "", false
		}
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	if len(name) > maxName {
		return "", false
	}
	start := 0
	for i := range len(name) {
		switch c := name[i]; {
		case c == '.' && i > start:
			start = i + 1
		case i-start < maxLabel && ('a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_'):
		default:
			return "", false
		}
	}
	if isNumber(name[start:]) {
		return "", false
	}
	return name, true
}
