package access

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/rouse-vm/rouse/api"
)

// How long credentials last.
const (
	DefaultTokenLife = 24 * time.Hour
	TicketLife       = 5 * time.Minute
	CookieLife       = 12 * time.Hour

	minLife = api.Duration(time.Second)
	maxLife = api.Duration(3650 * 24 * time.Hour)
)

const maxName = 128

// DraftToken checks a request for a session token. The caller fills in the sandbox.
func DraftToken(request api.TokenRequest) (token api.Token, life time.Duration, err error) {
	known := strings.ReplaceAll(strings.Trim(fmt.Sprint(api.Capabilities()), "[]"), " ", ", ")
	for i, capability := range request.Capabilities {
		if !slices.Contains(api.Capabilities(), capability) {
			return token, 0, api.Invalid(fmt.Sprintf("capabilities[%d]", i), "%.64q is not one of %s", capability, known)
		}
	}
	token = api.Token{Kind: api.TokenSession, Name: request.Name, Port: request.Port}
	token.Capabilities = slices.DeleteFunc(api.Capabilities(), func(c api.Capability) bool { return !slices.Contains(request.Capabilities, c) })
	switch {
	case len(token.Capabilities) == 0:
		return token, 0, api.Invalid("capabilities", "is empty; give one or more of %s", known)
	case token.Port == 0:
	case request.Sandbox == "":
		return token, 0, api.Invalid("port", "limits a token to a port of one sandbox, so name the sandbox too")
	case !slices.Equal(token.Capabilities, []api.Capability{api.CapabilityPorts}):
		return token, 0, api.Invalid("port", "goes only with the ports capability: the others reach past any one port")
	}
	life, err = checkLife(request.Expires, DefaultTokenLife)
	return token, life, cmp.Or(err, checkName(token.Name))
}

// DraftLink checks a request for a link to a port.
func DraftLink(request api.LinkRequest, sandboxID string, port uint16) (token api.Token, life time.Duration, err error) {
	token = api.Token{
		Kind: api.TokenLink, Name: request.Name, Capabilities: []api.Capability{api.CapabilityPorts}, SandboxID: sandboxID, Port: port,
	}
	if request.Expires == nil {
		token.Kind = api.TokenTicket
	}
	life, err = checkLife(request.Expires, TicketLife)
	return token, life, cmp.Or(err, checkName(token.Name))
}

func checkLife(expires *api.Duration, byDefault time.Duration) (time.Duration, error) {
	switch {
	case expires == nil:
		return byDefault, nil
	case *expires != 0 && (*expires < minLife || *expires > maxLife):
		return 0, api.Invalid("expires", "is %s; it must be from %s to %s, or none", *expires, minLife, maxLife)
	}
	return time.Duration(*expires), nil
}

func checkName(name string) error {
	if len(name) > maxName || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return api.Invalid("name", "must be 0 to %d bytes of printable text", maxName)
	}
	return nil
}
