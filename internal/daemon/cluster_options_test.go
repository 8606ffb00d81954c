package daemon

import (
	"strings"
	"testing"
)

func TestClusterFlagsThatCannotWorkAreRefusedWithTheirCause(t *testing.T) {
	const member = "--cluster-key k --redis redis://127.0.0.1 "
	for args, want := range map[string]string{
		"":                       "",
		member + "--role ROUTER": "",
		member + "--cluster-listen :7071 --cluster-address a.test:7071": "",

		"--role leader": "all, router or node",
		"--role router --redis redis://127.0.0.1":       "--cluster-key",
		"--workspace-owner":                             "--cluster-key",
		"--cluster-key k":                               "--redis",
		"--redis-ca-file ca":                            "needs --redis",
		member + "--role router --workspace-owner":      "runs no sandboxes",
		member + "--role node":                          "--public-url",
		member:                                          "--cluster-listen",
		member + "--cluster-listen :7071":               "--cluster-address",
		member + "--cluster-listen 0.0.0.0:7071":        "--cluster-address",
		member + "--cluster-listen 10.0.0.1:0":          "from 1 to 65535",
		member + "--cluster-listen a:1 --node-name A.b": "--node-name",
	} {
		o, err := parseFlags(strings.Fields(args)...)
		if err == nil {
			err = o.checkCluster()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}

func TestANodeKeepsTheNameThatItJoinedWith(t *testing.T) {
	if name, err := new(ClusterOptions).name("joined"); name != "joined" || err != nil {
		t.Errorf("got %q, %v", name, err)
	}
	if _, err := (&ClusterOptions{NodeName: "other"}).name("joined"); err == nil {
		t.Error("it was renamed")
	}
}
