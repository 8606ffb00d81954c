package api

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
)

// Trust makes the client trust these CAs in place of the system's, as for a server
// with certificates from its internal CA. Call it before the client is used.
func (c *Client) Trust(roots *x509.CertPool) {
	c.http.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
}
