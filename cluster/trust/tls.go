package trust

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// Identity is one member's part in mutual TLS. Every member makes the same CA from the
// key and issues its own certificate, so nothing is handed out or expires.
type Identity struct {
	roots *x509.CertPool
	own   tls.Certificate
}

// serverName is what a node's certificate is for. A connection that is led to another
// node than the one meant fails its handshake.
func serverName(node string) string { return node + ".node.rouse.invalid" }

// Identity returns the identity of a node, or with no name that of a router, which cannot serve.
func (k Key) Identity(node string) (Identity, error) {
	issuer := ed25519.NewKeyFromSeed(k.derive("certificate authority"))
	from, until := time.Unix(0, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Rouse cluster"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	root, err := issue(template, template, issuer, issuer)
	if err != nil {
		return Identity{}, err
	}
	template = &x509.Certificate{
		Subject: pkix.Name{CommonName: "Rouse member"}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if node != "" {
		template.DNSNames, template.ExtKeyUsage = []string{serverName(node)}, append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	_, private, _ := ed25519.GenerateKey(nil)
	leaf, err := issue(template, root, private, issuer)
	if err != nil {
		return Identity{}, err
	}
	identity := Identity{x509.NewCertPool(), tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: private, Leaf: leaf}}
	identity.roots.AddCert(root)
	return identity, nil
}

func issue(template, parent *x509.Certificate, subject, issuer ed25519.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, subject.Public(), issuer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Server admits only members.
func (i Identity) Server() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{i.own},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: i.roots, SessionTicketsDisabled: true,
	}
}

// Client connects only to the node with this name.
func (i Identity) Client(node string) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{i.own}, RootCAs: i.roots, ServerName: serverName(node)}
}
