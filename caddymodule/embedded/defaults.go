package embedded

import (
	"encoding/json"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddypki"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/caddy/v2/modules/filestorage"
	"github.com/caddyserver/caddy/v2/modules/logging"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ingress"
)

// confine turns off what a Caddy of its own would do by default: it must keep to
// its storage, open no port that it was not given, and log no token.
func (c *Config) confine(storage Storage) error {
	// A reload through the admin API would skip all this, so it cannot be turned on.
	if c.caddy.Admin != nil && c.caddy.Admin.Listen != "" && !c.caddy.Admin.Disabled {
		c.Warnings = append(c.Warnings, "the admin option is ignored: roused has no Caddy admin API")
	}
	c.caddy.Admin = &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}}
	if c.caddy.StorageRaw == nil && storage.Shared != nil {
		c.caddy.StorageRaw = caddyconfig.JSONModuleObject(sharedStorage{}, "module", "rouse_cluster", nil)
	} else if c.caddy.StorageRaw == nil {
		c.caddy.StorageRaw = caddyconfig.JSONModuleObject(filestorage.FileStorage{Root: storage.Dir}, "module", "file_system", nil)
	}
	c.confineLogs()
	for _, server := range c.http.Servers {
		// Early data can be replayed, and a request is to run once.
		server.Allow0RTT = new(false)
		// Caddy would give an empty 200 to a host that no site has.
		notFound := caddyconfig.JSONModuleObject(caddyhttp.StaticResponse{StatusCode: "404"}, "handler", "static_response", nil)
		server.Routes = append(server.Routes, caddyhttp.Route{HandlersRaw: []json.RawMessage{notFound}})
	}
	c.setApp("http", &c.http)
	return c.confineTLS()
}

func (c *Config) confineTLS() error {
	var tls caddytls.TLS
	if err := c.app("tls", &tls); err != nil {
		return err
	}
	// Cleaning writes an instance ID under the user's home.
	tls.DisableStorageClean = true
	c.setApp("tls", &tls)

	pki := caddypki.PKI{CAs: map[string]*caddypki.CA{}}
	if err := c.app("pki", &pki); err != nil {
		return err
	}
	if pki.CAs[caddypki.DefaultCAID] == nil {
		pki.CAs[caddypki.DefaultCAID] = &caddypki.CA{}
	}
	for _, ca := range pki.CAs {
		ca.InstallTrust = new(false)
	}
	if !c.direct {
		c.setApp("pki", &pki)
	}
	return nil
}

func (c *Config) confineLogs() {
	if c.caddy.Logging == nil {
		c.caddy.Logging = &caddy.Logging{}
	}
	if c.caddy.Logging.Logs == nil {
		c.caddy.Logging.Logs = map[string]*caddy.CustomLog{}
	}
	logs := c.caddy.Logging.Logs
	if logs[caddy.DefaultLoggerName] == nil {
		logs[caddy.DefaultLoggerName] = &caddy.CustomLog{}
	}
	if c.quiet {
		logs[caddy.DefaultLoggerName].Level = "ERROR"
	}
	drop := caddyconfig.JSONModuleObject(logging.DeleteFilter{}, "filter", "delete", nil)
	redact := caddyconfig.JSONModuleObject(logging.RegexpFilter{RawRegexp: api.TicketParameter + "=[^&]*", Value: api.TicketParameter + "=REDACTED"}, "filter", "regexp", nil)
	for _, log := range logs {
		filter := logging.FilterEncoder{WrappedRaw: log.EncoderRaw, FieldsRaw: map[string]json.RawMessage{
			"request>headers>" + ingress.TokenHeader: drop,
			"request>headers>" + ingress.RelayHeader: drop,
			"request>headers>Referer":                redact,
			"request>uri":                            redact,
		}}
		log.EncoderRaw = caddyconfig.JSONModuleObject(filter, "format", "filter", nil)
	}
}
