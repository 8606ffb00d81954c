package ttl

import (
	"errors"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Connect returns a client of the Redis at a redis://, rediss:// or unix:// URL.
// It does not dial. An error never repeats the URL, which may hold a password.
func Connect(address string) (*redis.Client, error) {
	options, err := redis.ParseURL(strings.TrimSpace(address))
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return nil, errors.New("it is not a URL")
	}
	if err != nil {
		return nil, err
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
