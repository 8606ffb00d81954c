package daemon

import (
	"errors"
	"fmt"
	"net/mail"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/caddymodule/embedded"
	"github.com/rouse-vm/rouse/caddymodule/rfc2136"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/textfile"
)

const (
	defaultDNSWait = api.Duration(10 * time.Second)
	maxDNSWait     = api.Duration(10 * time.Minute)
)

// SiteOptions are the flags for HTTPS, and for what stands in front of roused.
type SiteOptions struct {
	TrustedProxies          []string
	APIHost, RedirectListen string
	TLS, TLSCert, TLSKey    string

	ACMEDirectory, ACMEEmail, ACMECAFile string
	ACMEDNS, ACMEDNSKey                  string
	ACMEDNSWait                          api.Duration
}

func (o *SiteOptions) registerSite(flags *pflag.FlagSet) {
	o.ACMEDNSWait = defaultDNSWait

	flags.StringSliceVar(&o.TrustedProxies, "trusted-proxies", nil, "believe X-Forwarded-For and X-Forwarded-Proto from these addresses: `CIDR,...`")
	flags.StringVar(&o.TLS, "tls", "", "serve HTTPS at --listen, with certificates from this issuer: `internal|acme`")
	flags.StringVar(&o.TLSCert, "tls-cert", "", "serve HTTPS at --listen, with the wildcard certificate in this `FILE`")
	flags.StringVar(&o.TLSKey, "tls-key", "", "the `FILE` with the key of --tls-cert")
	flags.StringVar(&o.APIHost, "api-host", "", "also serve the REST API beside the ports, over HTTPS, under this host `NAME`")
	flags.StringVar(&o.RedirectListen, "redirect-listen", "", "redirect HTTP to HTTPS, and answer a CA's HTTP challenges, at this `HOST:PORT`")
	flags.StringVar(&o.ACMEDirectory, "acme-directory", "", "the `URL` of the CA for --tls acme (default: Let's Encrypt)")
	flags.StringVar(&o.ACMEEmail, "acme-email", "", "the `ADDRESS` of the account at that CA")
	flags.StringVar(&o.ACMECAFile, "acme-ca-file", "", "trust the roots in this `FILE` when connecting to that CA")
	flags.StringVar(&o.ACMEDNS, "acme-dns", "", "get the wildcard certificate by RFC 2136 updates to the DNS server at this `HOST[:PORT]`")
	flags.StringVar(&o.ACMEDNSKey, "acme-dns-key", "", "the `FILE` with the TSIG key for those updates")
	flags.Var(&o.ACMEDNSWait, "acme-dns-wait", "how long an update takes to reach the zone's other servers")
}

func (o *SiteOptions) issuer() string { return strings.ToLower(strings.TrimSpace(o.TLS)) }

func (o *SiteOptions) wantsHTTPS() bool { return o.issuer() != "" || o.TLSCert != "" }

// checkSite refuses the flags that would be ignored, or that lack another.
func (o *SiteOptions) checkSite(caddyfile bool) error {
	acme := o.issuer() == "acme"
	switch {
	case !slices.Contains([]string{"", "internal", "acme"}, o.issuer()):
		return fmt.Errorf("--tls: must be internal or acme, not %q", o.TLS)
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key: give both")
	case caddyfile && o.wantsHTTPS():
		return errors.New("--tls and --tls-cert: with --caddyfile, HTTPS is set up in that file")
	case o.RedirectListen != "" && !o.wantsHTTPS():
		return errors.New("--redirect-listen: needs --tls or --tls-cert")
	case !acme && o.ACMEDirectory+o.ACMEEmail+o.ACMECAFile+o.ACMEDNS+o.ACMEDNSKey != "":
		return errors.New("the --acme flags need --tls acme")
	case (o.ACMEDNS == "") != (o.ACMEDNSKey == ""):
		return errors.New("--acme-dns and --acme-dns-key: give both")
	case acme && (o.ACMEDNS == "") == (o.TLSCert == ""):
		// A certificate for each port would meet a CA's rate limits, and publish every name.
		return errors.New("--tls acme: the domain needs one wildcard certificate: give either --acme-dns or --tls-cert")
	case o.ACMEDNSWait > maxDNSWait:
		return fmt.Errorf("--acme-dns-wait: must be at most %s", maxDNSWait)
	}
	return nil
}

// readHTTPS reads the files that the flags name. It returns nil for plain HTTP.
func (o *SiteOptions) readHTTPS(domain ingress.Domain) (https *embedded.HTTPS, err error) {
	if !o.wantsHTTPS() {
		return nil, nil
	}
	https = &embedded.HTTPS{Domain: domain, Internal: o.issuer() == "internal"}
	if o.TLSCert != "" {
		if https.Wildcard, err = embedded.ReadWildcard(o.TLSCert, o.TLSKey, domain); err != nil {
			return nil, fmt.Errorf("--tls-cert: %w", err)
		}
	}
	if o.issuer() == "acme" {
		if !certmagic.SubjectQualifiesForPublicCert("*."+string(domain)) && o.ACMEDirectory == "" {
			return nil, fmt.Errorf("--tls acme: no public CA issues for *.%s: give --domain, or use --tls internal", domain)
		}
		https.ACME, err = o.readACME()
	}
	return https, err
}

func (o *SiteOptions) readACME() (*embedded.ACME, error) {
	acme := &embedded.ACME{Directory: o.ACMEDirectory, Email: o.ACMEEmail, CAFile: o.ACMECAFile, DNSWait: time.Duration(o.ACMEDNSWait)}
	if u, err := url.Parse(acme.Directory); acme.Directory != "" && (err != nil || u.Scheme != "https" || u.Host == "") {
		return nil, fmt.Errorf("--acme-directory: must be an https URL, not %q", acme.Directory)
	}
	if address, err := mail.ParseAddress(acme.Email); acme.Email != "" && (err != nil || address.Address != acme.Email) {
		return nil, fmt.Errorf("--acme-email: must be like ops@example.com, not %q", acme.Email)
	}
	if acme.CAFile != "" {
		if _, err := textfile.Roots(acme.CAFile); err != nil {
			return nil, fmt.Errorf("--acme-ca-file: %w", err)
		}
	}
	if o.ACMEDNS != "" {
		acme.DNS = &rfc2136.Provider{Server: strings.TrimSpace(o.ACMEDNS), KeyFile: o.ACMEDNSKey}
		if err := acme.DNS.Load(); err != nil {
			return nil, fmt.Errorf("--acme-dns: %w", err)
		}
	}
	return acme, nil
}
