package embedded

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/notify"
	"github.com/caddyserver/certmagic"

	"github.com/rouse-vm/rouse/caddymodule"
)

func init() { caddy.RegisterModule(sharedStorage{}) }

// Storage is where Caddy keeps certificates, unless a Caddyfile names a place.
type Storage struct {
	Dir string
	// Shared, if not nil, takes the place of Dir.
	Shared certmagic.Storage
}

// sharedStorage leads to the Storage.Shared of this process.
type sharedStorage struct{}

func (sharedStorage) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.storage.rouse_cluster", New: func() caddy.Module { return new(sharedStorage) }}
}

func (sharedStorage) CertMagicStorage() (certmagic.Storage, error) { return caddymodule.HostStorage() }

// UsesStorage reports whether serving the configuration may read or write certificates.
func (c *Config) UsesStorage() bool { return !c.direct }

// NotifyReady tells a service manager that the process is ready, as Start does.
func NotifyReady() error { return notify.Ready() }
