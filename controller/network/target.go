package network

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

const maxTarget = 2048

var schemePorts = map[string]string{"http": "80", "https": "443", "ws": "80", "wss": "443", "ssh": "22", "git": "9418"}

// ParseTarget reads HOST:PORT[/tcp|/udp], a URL, or a name alone, which stands for its lookup.
func ParseTarget(text string) (policy.Flow, error) {
	refuse := func(why string) (policy.Flow, error) {
		return policy.Flow{}, api.Invalid("target", "%.80q %s: write HOST:PORT, HOST:PORT/udp, a URL, or a name alone for its lookup", text, why)
	}
	if len(text) > maxTarget {
		return refuse("is too long")
	}
	flow := policy.Flow{Protocol: policy.TCP}
	host, port := strings.ToLower(strings.TrimSpace(text)), ""
	if strings.Contains(host, "://") {
		parsed, err := url.Parse(host)
		if err != nil {
			return refuse("is not a URL")
		}
		if host, port = parsed.Hostname(), cmp.Or(parsed.Port(), schemePorts[parsed.Scheme]); port == "" {
			return refuse("has no port")
		}
	} else if strings.Contains(host, ":") {
		rest, isUDP := strings.CutSuffix(host, "/udp")
		if isUDP {
			flow.Protocol = policy.UDP
		} else {
			rest = strings.TrimSuffix(rest, "/tcp")
		}
		var err error
		if host, port, err = net.SplitHostPort(rest); err != nil || port == "" {
			return refuse("is not a host and a port")
		}
	}

	var err error
	if flow.Address, err = netip.ParseAddr(host); err != nil {
		var isName bool
		if flow.Name, isName = policy.Name(host); !isName {
			return refuse("has no DNS name or IP address")
		}
	}
	switch flow.Port, err = api.ParsePortNumber(port); {
	case port == "" && flow.Name != "":
		flow.Protocol = policy.DNS
	case err != nil:
		return refuse("has no port from 1 to 65535")
	}
	return flow, nil
}

// View is a verdict as the API shows it.
func View(flow policy.Flow, verdict policy.Verdict) api.NetworkVerdict {
	view := api.NetworkVerdict{
		Protocol: string(flow.Protocol), Name: flow.Name, Port: flow.Port,
		Verdict: string(verdict.Action), Reason: string(verdict.Reason), Rule: verdict.Rule, Explanation: verdict.Explain(),
	}
	if flow.Address.IsValid() {
		view.Address = flow.Address.String()
	}
	return view
}
