package embedded

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/rouse-vm/rouse/caddymodule"
	"github.com/rouse-vm/rouse/caddymodule/rfc2136"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/textfile"
)

// RootFile is the internal CA's root certificate, within Caddy's folder.
const RootFile = "pki/authorities/local/root.crt"

// HTTPS says where a Site's certificates come from.
type HTTPS struct {
	Domain ingress.Domain
	// Wildcard, if not nil, covers the domain's names.
	Wildcard *caddytls.CertKeyPEMPair
	// Internal or ACME, or neither, issues all other certificates: the wildcard at the
	// start, and those of custom domains at their first handshake.
	Internal bool
	ACME     *ACME
}

// ACME is a CA such as Let's Encrypt.
type ACME struct {
	Directory, Email string
	// CAFile, if not empty, replaces the system's roots for reaching the directory.
	CAFile string
	// DNS proves the domain for a wildcard. DNSWait is for secondaries to catch up.
	DNS     *rfc2136.Provider
	DNSWait time.Duration
}

// ReadWildcard reads a certificate and its key, and makes sure that clients will take it.
func ReadWildcard(certFile, keyFile string, domain ingress.Domain) (*caddytls.CertKeyPEMPair, error) {
	cert, err := textfile.Read(certFile)
	if err != nil {
		return nil, err
	}
	key, err := textfile.Read(keyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key: %w", certFile, keyFile, err)
	}
	wildcard := "*." + string(domain)
	if !slices.ContainsFunc(pair.Leaf.DNSNames, func(name string) bool { return strings.EqualFold(name, wildcard) }) {
		return nil, fmt.Errorf("%s is for %q, and not for %s: is --domain right?", certFile, pair.Leaf.DNSNames, wildcard)
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s expired on %s", certFile, pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	return &caddytls.CertKeyPEMPair{CertificatePEM: cert, KeyPEM: key}, nil
}

func (s Site) certificates() *caddytls.TLS {
	h := s.HTTPS
	app := &caddytls.TLS{CertificatesRaw: caddy.ModuleMap{}, Automation: &caddytls.AutomationConfig{}}
	if h.Wildcard != nil {
		app.CertificatesRaw["load_pem"] = caddyconfig.JSON(caddytls.PEMLoader{*h.Wildcard}, nil)
	}
	var forWildcard, onDemand json.RawMessage
	switch {
	case h.Internal:
		onDemand = caddyconfig.JSONModuleObject(caddytls.InternalIssuer{}, "module", "internal", nil)
		// Clients refuse a wildcard such as *.localhost, so there each name gets its own.
		if strings.Contains(string(h.Domain), ".") {
			forWildcard = onDemand
		}
	case h.ACME != nil:
		onDemand = h.ACME.issuer(s.listenerChallenges())
		if h.ACME.DNS != nil {
			forWildcard = h.ACME.issuer(h.ACME.dnsChallenge())
		}
	default:
		return app
	}
	if h.Wildcard == nil && forWildcard != nil {
		names := []string{"*." + string(h.Domain)}
		app.CertificatesRaw["automate"] = caddyconfig.JSON(names, nil)
		app.Automation.Policies = []*caddytls.AutomationPolicy{{SubjectsRaw: names, IssuersRaw: []json.RawMessage{forWildcard}}}
	}
	app.Automation.Policies = append(app.Automation.Policies, &caddytls.AutomationPolicy{OnDemand: true, IssuersRaw: []json.RawMessage{onDemand}})
	app.Automation.OnDemand = &caddytls.OnDemandConfig{PermissionRaw: caddyconfig.JSONModuleObject(caddymodule.Permission{}, "module", "rouse", nil)}
	return app
}

func (a *ACME) issuer(challenges *caddytls.ChallengesConfig) json.RawMessage {
	issuer := &caddytls.ACMEIssuer{CA: a.Directory, Email: a.Email, Challenges: challenges}
	if a.CAFile != "" {
		issuer.TrustedRootsPEMFiles = []string{a.CAFile}
	}
	return caddyconfig.JSONModuleObject(issuer, "module", "acme", nil)
}

// listenerChallenges keeps to the site's listeners. Certmagic would open ports 80 and 443.
func (s Site) listenerChallenges() *caddytls.ChallengesConfig {
	challenges := &caddytls.ChallengesConfig{
		TLSALPN: &caddytls.TLSALPNChallengeConfig{AlternatePort: s.Listen.Port},
		HTTP:    &caddytls.HTTPChallengeConfig{Disabled: s.Redirect == nil},
	}
	if s.Redirect != nil {
		challenges.HTTP.AlternatePort = s.Redirect.Port
	}
	if !s.Listen.IP.IsUnspecified() {
		challenges.BindHost = s.Listen.IP.String()
	}
	return challenges
}

// dnsChallenge asks only the server that it updates. Certmagic would ask public resolvers.
func (a *ACME) dnsChallenge() *caddytls.ChallengesConfig {
	return &caddytls.ChallengesConfig{DNS: &caddytls.DNSChallengeConfig{
		ProviderRaw: caddyconfig.JSONModuleObject(a.DNS, "name", "rfc2136", nil),
		Resolvers:   []string{a.DNS.Server}, PropagationDelay: caddy.Duration(a.DNSWait),
	}}
}
