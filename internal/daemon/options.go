package daemon

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/space"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/ignite"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/locate"
	"github.com/rouse-vm/rouse/internal/logging"
)

const (
	cpusPerCore = 8
	maxCPUs     = 1 << 20
	minMemory   = 64 * api.MiB
	maxPortWait = api.Duration(10 * time.Minute)
)

// Options are roused's flags.
type Options struct {
	Data, Listen, API string
	Domain, PublicURL string
	Caddyfile         string
	Redis             string
	Accelerator       string
	Runtime, Kernel   string
	Spares            uint8
	WarmCache         api.Size
	DiskReserve       api.Size
	Capacity          api.Resources
	PortWait          api.Duration
	Egress            EgressOptions
	AnswerWait        api.Duration
	Log               logging.Options
	RedisCAFile       string
	Cluster           ClusterOptions
	SiteOptions

	// Driver, which no flag sets, replaces the runtime. It lets a benchmark time the
	// router without a guest.
	Driver controller.Driver
}

// Register declares the flags, with their defaults.
func (o *Options) Register(flags *pflag.FlagSet) {
	o.Capacity.Memory = hostMemory()
	o.WarmCache = min(o.Capacity.Memory/4/api.MiB*api.MiB, 4*api.GiB)
	o.PortWait, o.AnswerWait = api.Duration(ingress.DefaultPortWait), api.Duration(ingress.DefaultAnswerWait)

	flags.SortFlags = false
	flags.String(configFlag, "", "read flags that are not given from this YAML or JSON `FILE`")
	flags.StringVar(&o.Data, "data", locate.DefaultDataDir(), "keep all state in this `DIR`")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:8080", "serve sandboxes' ports at this `HOST:PORT`")
	flags.StringVar(&o.API, "api", "127.0.0.1:7070", "serve the REST API at this `HOST:PORT`")
	flags.StringVar(&o.Domain, "domain", "", "a port's host name is <port>-<id or name>.`DOMAIN` (default: the host of --public-url, or localhost)")
	flags.StringVar(&o.PublicURL, "public-url", "", "the `URL` at which callers reach the domain, if not the listener's own")
	flags.StringVar(&o.Caddyfile, "caddyfile", "", "serve the sites of this `FILE` instead of --listen")
	flags.StringVar(&o.Redis, "redis", "", "use the Redis at this `URL` instead of a private one")
	flags.StringVar(&o.RedisCAFile, "redis-ca-file", "", "trust the roots in this `FILE` when connecting to that Redis")
	flags.StringVar(&o.Runtime, "runtime", auto, "what runs new sandboxes: `auto|microvm|gvisor`")
	flags.StringVar(&o.Accelerator, "accelerator", auto, "what microVMs run on: `auto|kvm|emulated`")
	flags.StringVar(&o.Kernel, "kernel", assets.Kernel(), "the guests' kernel, as a `PATH`")
	flags.Uint8Var(&o.Spares, "spares", 2, "make `N` VMs ahead of the next creates and wakes; 0 makes none")
	flags.Var(&o.WarmCache, "warm-cache", "memory for parked VMMs that are kept paused; 0 turns warm wakes off")
	flags.IntVar(&o.Capacity.CPUs, "capacity-cpus", cpusPerCore*runtime.NumCPU(), "running sandboxes may reserve `N` vCPUs in all")
	flags.Var(&o.Capacity.Memory, "capacity-memory", "memory that running sandboxes may reserve in all")
	o.DiskReserve = space.Default
	flags.Var(&o.DiskReserve, "disk-reserve", "free disk space that new sandboxes, snapshots and images must leave; 0 keeps none")
	flags.Var(&o.PortWait, "port-wait", "how long a request waits for its port to listen")
	flags.Var(&o.AnswerWait, "answer-wait", "how long a request waits for its app to begin an answer")
	o.Egress.register(flags)
	o.registerSite(flags)
	o.Cluster.register(flags)
	o.Log.Register(flags)
}

func hostMemory() api.Size {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info)
	return api.Size(info.Totalram) * api.Size(info.Unit) / api.MiB * api.MiB
}

// check refuses the values that are wrong by themselves.
func (o *Options) check() error {
	switch {
	case strings.TrimSpace(o.Data) == "":
		return errors.New("--data: must name a folder")
	case o.Runtime != auto && o.Runtime != ignite.Name && o.Runtime != gvisor.Name:
		return fmt.Errorf("--runtime: must be auto, microvm or gvisor, not %q", o.Runtime)
	case o.Accelerator != auto && o.Accelerator != ignite.KVM && o.Accelerator != ignite.Emulated:
		return fmt.Errorf("--accelerator: must be auto, kvm or emulated, not %q", o.Accelerator)
	case o.Capacity.CPUs < 1 || o.Capacity.CPUs > maxCPUs:
		return fmt.Errorf("--capacity-cpus: must be from 1 to %d, not %d", maxCPUs, o.Capacity.CPUs)
	case o.Capacity.Memory < minMemory:
		return fmt.Errorf("--capacity-memory: must be at least %s, not %s", minMemory, o.Capacity.Memory)
	case o.PortWait <= 0 || o.PortWait > maxPortWait:
		return fmt.Errorf("--port-wait: must be above zero and at most %s, not %s", maxPortWait, o.PortWait)
	case o.AnswerWait <= 0:
		return errors.New("--answer-wait: must be above zero")
	}
	if err := o.checkCluster(); err != nil {
		return err
	}
	if _, err := os.Stat(o.Kernel); err != nil && o.Cluster.runsSandboxes() && o.Runtime != gvisor.Name {
		return fmt.Errorf("--kernel: %w; `rouse setup` provides the default one", err)
	}
	return o.Egress.check()
}

// parsePublicURL reads --public-url, whose host is the domain.
func parsePublicURL(text string) (*url.URL, ingress.Domain, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.User != nil ||
		strings.TrimSuffix(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, "", errors.New("must be http://HOST[:PORT] or https://HOST[:PORT], with no path")
	}
	if u.Port() != "" {
		if port, err := net.LookupPort("tcp", u.Port()); err != nil || port == 0 {
			return nil, "", errors.New("its port must be from 1 to 65535")
		}
	}
	domain, err := ingress.ParseDomain(u.Hostname())
	return u, domain, err
}
