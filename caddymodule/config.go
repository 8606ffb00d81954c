package caddymodule

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxCaddyfile = 1 << 20

// Config is what the embedded Caddy is to serve.
type Config struct {
	caddy caddy.Config
	http  caddyhttp.App
	// plain is set when there is no TLS, and nothing of the user's to log.
	plain bool
	// Warnings are what Caddy had to say about a Caddyfile.
	Warnings []string
}

// RouterOnly serves nothing but the router, over HTTP/1 and cleartext HTTP/2.
func RouterOnly(listen string) *Config {
	handler := caddyconfig.JSONModuleObject(Handler{AllHeaders: true}, "handler", "rouse", nil)
	return &Config{plain: true, http: caddyhttp.App{Servers: map[string]*caddyhttp.Server{"rouse": {
		Listen:         []string{listen},
		Protocols:      []string{"h1", "h2c"},
		AutoHTTPS:      &caddyhttp.AutoHTTPSConfig{Disabled: true},
		MaxHeaderBytes: 64 << 10,
		// A two-way stream may be silent for far longer than Caddy's minute.
		ReadIdleTimeout:  caddy.Duration(time.Hour),
		WriteIdleTimeout: caddy.Duration(5 * time.Minute),
		Routes:           caddyhttp.RouteList{{HandlersRaw: []json.RawMessage{handler}}},
	}}}}
}

// ReadCaddyfile reads a user's Caddyfile.
func ReadCaddyfile(path string) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxCaddyfile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxCaddyfile {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxCaddyfile>>20)
	}
	// Caddy would read a file whose lines end in CR as one line.
	blocks, err := caddyfile.Parse(path, []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))))
	// An empty file gives a bare EOF, and is better refused for having no site.
	if err != nil && len(text) > 0 {
		return nil, err
	}
	adapted, warnings, err := httpcaddyfile.ServerType{}.Setup(blocks, map[string]any{"filename": path})
	if err != nil {
		return nil, err
	}
	config := &Config{caddy: *adapted}
	for _, warning := range warnings {
		config.Warnings = append(config.Warnings, warning.String())
	}
	if err := config.app("http", &config.http); err != nil {
		return nil, err
	}
	if config.findRouter() == nil {
		return nil, fmt.Errorf("no site in %s has the rouse directive, so no sandbox could be reached", path)
	}
	return config, nil
}

// Addresses lists the TCP addresses that Caddy is to listen on. Caddy would share
// a port with another server of the same user, so the caller checks that they are free.
func (c *Config) Addresses() ([]string, error) {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(c.http.Servers)) {
		for _, listen := range c.http.Servers[name].Listen {
			address, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceAll(listen, ""))
			if err != nil {
				return nil, err
			}
			if address.IsUnixNetwork() || address.IsFdNetwork() {
				continue
			}
			for offset := range address.PortRangeSize() {
				all = append(all, address.JoinHostPort(offset))
			}
		}
	}
	return all, nil
}

// app decodes an app's configuration, if there is one.
func (c *Config) app(name string, into caddy.Module) error {
	if raw := c.caddy.AppsRaw[name]; raw != nil {
		return json.Unmarshal(raw, into)
	}
	return nil
}

func (c *Config) setApp(name string, app caddy.Module) {
	if c.caddy.AppsRaw == nil {
		c.caddy.AppsRaw = caddy.ModuleMap{}
	}
	c.caddy.AppsRaw[name] = caddyconfig.JSON(app, nil)
}
