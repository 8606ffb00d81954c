package embedded

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/rouse-vm/rouse/internal/textfile"
)

// Config is what the embedded Caddy is to serve.
type Config struct {
	caddy caddy.Config
	http  caddyhttp.App
	// quiet is set when there is nothing of the user's to log.
	quiet bool
	// direct is set when the router is the only route, and there is no TLS.
	direct bool
	// Warnings are what Caddy had to say about a Caddyfile.
	Warnings []string
}

// ReadCaddyfile reads a user's Caddyfile.
func ReadCaddyfile(path string) (*Config, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	blocks, err := caddyfile.Parse(path, []byte(text))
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
