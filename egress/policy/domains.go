package policy

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	wildcard = "*."
	maxName  = 253
	maxLabel = 63
	digits   = "0123456789"
)

// spelling maps a name as a browser does before it looks it up. Real hosts have
// underscores and labels like r3---sn, which the stricter profiles refuse.
var spelling = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// domain spells an entry in lower-case ASCII, with no final dot.
func domain(entry string) (string, *refusal) {
	if _, err := parseBlock(entry); err == nil {
		return "", malformed("is an address, not a name; addresses go in allow_out and deny_out")
	}
	given, isWildcard := strings.CutPrefix(entry, wildcard)
	name, err := spelling.ToASCII(given)
	if err != nil || !utf8.ValidString(given) {
		return "", malformed("is not a valid international domain name")
	}
	name = strings.TrimSuffix(name, ".")
	if refused := checkName(name); refused != nil {
		return "", refused
	}
	if isWildcard {
		return wildcard + name, nil
	}
	return name, nil
}

func checkName(name string) *refusal {
	switch {
	case strings.Contains(name, "*"):
		return malformed("has a misplaced *; a wildcard is a leading *. before a name, as in *.example.com")
	case strings.ContainsAny(name, ":/"):
		return malformed("is not a bare name such as example.com; leave out any scheme, port and path")
	case strings.Trim(name, "abcdefghijklmnopqrstuvwxyz-_."+digits) != "":
		return malformed("may hold only letters, digits, dashes, underscores and dots")
	case len(name) > maxName:
		return malformed("is %d characters long; a name may have 1 to %d", len(name), maxName)
	}
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > maxLabel {
			return malformed("has a label of %d characters; each may have 1 to %d", len(label), maxLabel)
		}
		if label != strings.Trim(label, "-") {
			return malformed("has a label that starts or ends with a dash")
		}
	}
	if isNumber(labels[len(labels)-1]) {
		return malformed("ends in a number, so that programs would read it as an address")
	}
	return nil
}

// isNumber reports whether inet_aton reads label as a part of an address.
func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, digits+"abcdef") == ""
	}
	return strings.Trim(label, digits) == ""
}

func allowedDomain(entry string) (string, *refusal) {
	normal, refused := domain(entry)
	if refused == nil && !strings.Contains(strings.TrimPrefix(normal, wildcard), ".") {
		return "", notPermitted("is too wide; an allowed name must lie below a top-level domain, as example.com and *.example.com do")
	}
	return normal, refused
}
