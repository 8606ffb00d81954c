package keeper

import (
	"encoding/json"
	"os"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Layout changes with anything here that a memory image depends on.
const Layout = 2

// A guest's users and groups are these on the host, so its root is not the host's. By
// systemd's conventions nothing else is given them. They are on its disk: a stored format.
const (
	firstID = 0x7000_0000
	// MaxIDs is how many a guest can have.
	MaxIDs = 0x0f00_0000
)

// flags are runsc's. The keeper has made the namespaces and the driver the cgroups.
var flags = []string{
	"--root=" + runscDir, "--ignore-cgroups", "--host-settings=ignore", "--gofer-network-namespace=host",
	// The agent lays the disk over the image itself, and nothing else touches the disk.
	"--overlay2=none", "--file-access-mounts=exclusive",
	// A guest is like a machine: it has a cgroup freezer, sudo works, and its PID 1 cannot be killed.
	"--in-sandbox-cgroup=v2", "--allow-suid", "--signal-unkillable-policy=linux",
	// A restored guest loses its connections.
	"--allow-live-tcp-migration=false",
	// The driver has compared all that a memory image depends on.
	"--restore-spec-validation=ignore",
}

// capabilities hold within the sentry, and mean nothing on the host.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID",
	"CAP_IPC_LOCK", "CAP_IPC_OWNER", "CAP_KILL", "CAP_MKNOD", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE",
	"CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT",
	"CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// Bundle describes to runsc a guest whose root folder holds the agent, with an EROFS
// image, and a folder as its disk.
func Bundle(root, image, disk string) specs.Spec {
	return specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: root, Readonly: true},
		Process: &specs.Process{
			Args: []string{protocol.GVisorAgent}, Env: []string{"GOMAXPROCS=1"}, Cwd: "/",
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 20}},
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Permitted: capabilities, Effective: capabilities},
		},
		Mounts: []specs.Mount{
			{Destination: "/base", Type: "erofs", Source: image, Options: []string{"ro"}},
			{Destination: "/disk", Type: "bind", Source: disk, Options: []string{"rw", "noatime"}},
		},
	}
}

func (k *keeper) writeBundle() error {
	spec, ids := Bundle(rootDir, imageFile, diskDir), []specs.LinuxIDMapping{{HostID: firstID, Size: MaxIDs}}
	if k.User != nil {
		ids[0].Size = uint32(k.User.Count)
	}
	spec.Linux = &specs.Linux{
		Namespaces:  []specs.LinuxNamespace{{Type: specs.UserNamespace}, {Type: specs.NetworkNamespace, Path: "/proc/1/ns/net"}},
		UIDMappings: ids, GIDMappings: ids,
	}
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(workDir+"/config.json", text, 0o644)
}
