package ttl

import (
	"cmp"
	"crypto/x509"
	"errors"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Connect returns a client of the Redis at a redis://, rediss:// or unix:// URL. With
// a master_name, the URL's host and any addr parameters are Sentinels. Roots, if not
// nil, replaces the system's. It does not dial. An error never repeats the URL, which
// may hold a password.
func Connect(address string, roots *x509.CertPool) (*redis.Client, error) {
	address = strings.TrimSpace(address)
	parsed, err := url.Parse(address)
	switch {
	case err != nil:
		return nil, errors.New("it is not a URL")
	case roots != nil && parsed.Scheme != "rediss":
		return nil, errors.New("with a CA file it must start with rediss://")
	case parsed.Query().Has("master_name"):
		return connectBySentinel(address, roots)
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, err
	}
	if options.TLSConfig != nil {
		options.TLSConfig.RootCAs = roots
	}
	return newClient(options), nil
}

func newClient(options *redis.Options) *redis.Client {
	options.ContextTimeoutEnabled = true
	// The next exchange is the retry.
	options.MaxRetries, options.DialerRetries = -1, 1
	// Nothing here needs RESP3, or the handshakes that older servers refuse.
	options.Protocol, options.DisableIdentity = 2, true
	return redis.NewClient(options)
}

func connectBySentinel(address string, roots *x509.CertPool) (*redis.Client, error) {
	options, err := redis.ParseFailoverURL(address)
	switch {
	case err != nil:
		return nil, err
	case options.MasterName == "":
		return nil, errors.New("master_name is empty")
	case options.RouteByLatency || options.RouteRandomly || options.ReplicaOnly:
		return nil, errors.New("every command must go to the master")
	}
	// The URL's own user is the Sentinels', and the master's too unless it is given another.
	if options.Password == "" {
		options.Username, options.Password = cmp.Or(options.Username, options.SentinelUsername), options.SentinelPassword
	}
	if options.TLSConfig != nil {
		// Each server is checked under the name or address by which it is dialled.
		options.TLSConfig.RootCAs, options.TLSConfig.ServerName = roots, ""
	}
	options.ContextTimeoutEnabled = true
	options.MaxRetries, options.DialerRetries = -1, 1
	options.Protocol, options.DisableIdentity = 2, true
	return redis.NewFailoverClient(options), nil
}
