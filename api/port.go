package api

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Port is a guest port that the router serves.
type Port struct {
	Port        uint16   `json:"port" minimum:"1" doc:"The TCP port inside the sandbox."`
	Public      bool     `json:"public,omitempty" doc:"Serve it without a token."`
	NoWake      bool     `json:"no_wake,omitempty" doc:"Refuse requests while the sandbox is parked."`
	H2C         bool     `json:"h2c,omitempty" doc:"Speak cleartext HTTP/2 to the app."`
	Host        string   `json:"host,omitempty" doc:"The Host that the app gets in place of the public name, such as localhost."`
	NoWakePaths []string `json:"no_wake_paths,omitempty" doc:"A GET or HEAD of these paths wakes nothing and is not activity. A final * matches any rest."`
	ReadyPath   string   `json:"ready_path,omitempty" doc:"After each start or wake, requests wait until a GET of this path gives a status below 400."`
	Domains     []string `json:"domains,omitempty" doc:"More host names that lead to this port. A fork or a restore has none."`
	Publish     string   `json:"publish,omitempty" doc:"[ADDRESS:]PORT on the host, where raw TCP reaches this port with no token. On 127.0.0.1 by default. A fork or a restore has none."`
	URL         string   `json:"url,omitempty" readOnly:"true" doc:"Where the router serves it."`
}

// ParsePortNumber reads a TCP port from 1 to 65535.
func ParsePortNumber(text string) (uint16, error) {
	number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%.64q is not a port: write a number from 1 to 65535", text)
	}
	return uint16(number), nil
}

// portOption matches one option. Its value may have an IPv6 address first, and a :PORT last.
var portOption = regexp.MustCompile(`^:([^:=]*)(?:=(\s*\[[^\]]*\][^:]*|[^:]*)(:\d+\s*)?)?(:.*)?$`)

// ParsePort reads PORT[:OPTION]..., with the options in any order. They are public,
// no-wake, h2c, host=HOST, ready-path=PATH, publish=[ADDRESS:]PORT, and any number
// of no-wake-path=PATH and domain=NAME. The server checks their values.
func ParsePort(text string) (Port, error) {
	first, _, _ := strings.Cut(text, ":")
	number, err := ParsePortNumber(first)
	if err != nil {
		return Port{}, err
	}
	port := Port{Port: number}
	for rest := text[len(first):]; rest != ""; {
		match := portOption.FindStringSubmatch(rest)
		if match == nil {
			return Port{}, errPortOption(rest[1:])
		}
		written := rest[1 : len(rest)-len(match[4])]
		name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(match[1])), "_", "-")
		if strings.Contains(written, "=") {
			name += "="
		}
		if err := port.setOption(written, name, strings.TrimSpace(match[2]+match[3])); err != nil {
			return Port{}, err
		}
		rest = match[4]
	}
	return port, nil
}

func (p *Port) setOption(written, name, value string) (err error) {
	once := func(into *string) {
		if *into != "" {
			err = fmt.Errorf("the port option %s takes one value, and is given twice", name)
		}
		*into = value
	}
	switch name {
	case "public":
		p.Public = true
	case "no-wake":
		p.NoWake = true
	case "h2c":
		p.H2C = true
	case "host=":
		once(&p.Host)
	case "ready-path=":
		once(&p.ReadyPath)
	case "publish=":
		once(&p.Publish)
	case "no-wake-path=":
		p.NoWakePaths = append(p.NoWakePaths, value)
	case "domain=":
		p.Domains = append(p.Domains, value)
	default:
		return errPortOption(written)
	}
	if value == "" && strings.HasSuffix(name, "=") {
		return fmt.Errorf("the port option %s has no value", name)
	}
	return err
}

func errPortOption(option string) error {
	return fmt.Errorf("%.64q is not a port option: write PORT[:public][:no-wake][:h2c], "+
		"and any of :host=HOST :ready-path=PATH :no-wake-path=PATH :domain=NAME :publish=[ADDRESS:]PORT", option)
}

// String writes p in the form that ParsePort reads.
func (p Port) String() string {
	parts := []string{strconv.Itoa(int(p.Port))}
	if p.Public {
		parts = append(parts, "public")
	}
	if p.NoWake {
		parts = append(parts, "no-wake")
	}
	if p.H2C {
		parts = append(parts, "h2c")
	}
	return strings.Join(append(parts, p.Options()...), ":")
}

// Options writes the options that have values, as ParsePort reads them.
func (p Port) Options() (options []string) {
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				options = append(options, name+"="+value)
			}
		}
	}
	add("host", p.Host)
	add("ready-path", p.ReadyPath)
	add("no-wake-path", p.NoWakePaths...)
	add("domain", p.Domains...)
	add("publish", p.Publish)
	return options
}

// ParsePublish reads [ADDRESS:]PORT. The address is 127.0.0.1 unless it is given.
func ParsePublish(text string) (netip.AddrPort, error) {
	host, digits, err := net.SplitHostPort(strings.TrimSpace(text))
	if err != nil {
		host, digits = "", text
	}
	if strings.EqualFold(host, "localhost") {
		host = ""
	}
	address, addressErr := netip.ParseAddr(cmp.Or(host, "127.0.0.1"))
	port, portErr := ParsePortNumber(digits)
	if addressErr != nil || portErr != nil || address.Zone() != "" || address.IsMulticast() {
		return netip.AddrPort{}, fmt.Errorf("%.64q is not [ADDRESS:]PORT: write a port from 1 to 65535, "+
			"after one of the host's IP addresses if it is not for loopback, like 15432 or 0.0.0.0:15432", text)
	}
	return netip.AddrPortFrom(address.Unmap(), port), nil
}

// The last label begins with a letter, or browsers could read the name as an IP address.
var dnsName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// ParseDNSName reads a host name in any letter case, with or without a final dot.
func ParseDNSName(text string) (name string, ok bool) {
	name = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
	return name, len(name) <= 253 && dnsName.MatchString(name)
}
