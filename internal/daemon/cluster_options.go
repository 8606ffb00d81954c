package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/controller/spec"
)

// The roles.
const (
	roleAll    = "all"
	roleRouter = "router"
	roleNode   = "node"
)

// aloneName is the name of a node that is in no cluster.
const aloneName = "local"

// ClusterOptions are the flags that put roused in a cluster.
type ClusterOptions struct {
	Role, KeyFile   string
	NodeName        string
	Listen, Address string
	Owner           bool
}

func (o *ClusterOptions) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.Role, "role", roleAll, "take callers' requests, run sandboxes, or both: `all|router|node`")
	flags.StringVar(&o.KeyFile, "cluster-key", "", "join the cluster in --redis, whose members all have this `FILE`")
	flags.StringVar(&o.Listen, "cluster-listen", "", "serve the cluster's other members at this `HOST:PORT`")
	flags.StringVar(&o.Address, "cluster-address", "", "the `HOST:PORT` at which they reach it, if not --cluster-listen")
	flags.StringVar(&o.NodeName, "node-name", "", "this node's `NAME` in the cluster (default: the host name when it first joins)")
	flags.BoolVar(&o.Owner, "workspace-owner", false, "this node owns the cluster's images, templates, secrets, tokens and policy")
}

func (o *ClusterOptions) role() string {
	return cmp.Or(strings.ToLower(strings.TrimSpace(o.Role)), roleAll)
}

func (o *ClusterOptions) routes() bool { return o.role() != roleNode }

func (o *ClusterOptions) runsSandboxes() bool { return o.role() != roleRouter }

func (o *Options) checkCluster() error {
	c := &o.Cluster
	ofNode := c.Owner || c.Listen+c.Address+c.NodeName != ""
	switch role := c.role(); {
	case role != roleAll && role != roleRouter && role != roleNode:
		return fmt.Errorf("--role: must be all, router or node, not %q", c.Role)
	case o.RedisCAFile != "" && o.Redis == "":
		return errors.New("--redis-ca-file: needs --redis")
	case c.KeyFile == "" && (role != roleAll || ofNode):
		return errors.New("--cluster-key: a member of a cluster needs the key that all share: `head -c 32 /dev/urandom | base64 > cluster.key` makes one")
	case c.KeyFile == "":
		return nil
	case o.Redis == "":
		return errors.New("--redis: a member of a cluster needs the Redis that all share")
	case role == roleRouter && ofNode:
		return errors.New("--role router: runs no sandboxes, so it takes no --cluster-listen, --cluster-address, --node-name or --workspace-owner")
	case role == roleRouter:
		return nil
	case role == roleNode && o.PublicURL == "":
		return errors.New("--public-url: a node needs the URL at which callers reach the routers, to print ports' URLs")
	case c.NodeName != "" && spec.CheckName("", c.NodeName) != nil:
		return fmt.Errorf("--node-name: must be up to 57 lower-case letters, digits and dashes, with no dash first or last, not %.80q", c.NodeName)
	}
	return c.checkAddress()
}

func (o *ClusterOptions) checkAddress() error {
	if o.Listen == "" {
		return errors.New("--cluster-listen: a node needs an address that the other members can reach, such as 10.0.0.5:7071")
	}
	flag := "--cluster-address"
	if o.Address == "" {
		flag = "--cluster-listen"
	}
	host, port, err := net.SplitHostPort(cmp.Or(o.Address, o.Listen))
	switch number, badPort := strconv.ParseUint(port, 10, 16); {
	case err != nil || badPort != nil || number == 0:
		return fmt.Errorf("%s: must be HOST:PORT with a port from 1 to 65535, such as 10.0.0.5:7071, not %q", flag, cmp.Or(o.Address, o.Listen))
	case host == "" || net.ParseIP(host).IsUnspecified():
		return errors.New("--cluster-address: must say at which of this host's addresses the other members reach it")
	}
	return nil
}

// name settles the node's name. Once it has joined, its sandboxes are known by it.
func (o *ClusterOptions) name(joinedAs string) (string, error) {
	if joinedAs != "" && o.NodeName != "" && o.NodeName != joinedAs {
		return "", fmt.Errorf("--node-name: this data folder joined as %s, and cannot be renamed", joinedAs)
	}
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(strings.ToLower(host), ".")
	name := cmp.Or(joinedAs, o.NodeName, host)
	if spec.CheckName("", name) != nil {
		return "", fmt.Errorf("--node-name: is needed, since the host name %q is not lower-case letters, digits and dashes", host)
	}
	return name, nil
}
