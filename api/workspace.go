package api

import "time"

// Snapshot is a named copy of a sandbox's disk, and perhaps its memory.
type Snapshot struct {
	ID          string    `json:"id"`
	Name        string    `json:"name"`
	SandboxID   string    `json:"sandbox_id"`
	HasMemory   bool      `json:"has_memory"`
	Scheduled   bool      `json:"scheduled"`
	Image       string    `json:"image"`
	ImageDigest string    `json:"image_digest"`
	Size        Size      `json:"size"`
	CreatedAt   time.Time `json:"created_at"`
}

// Image is an imported OCI image under a name.
type Image struct {
	Name       string      `json:"name"`
	Digest     string      `json:"digest"`
	Size       Size        `json:"size"`
	Config     ImageConfig `json:"config"`
	ImportedAt time.Time   `json:"imported_at"`
}

// ImageConfig is the part of an OCI image's configuration that Rouse uses.
type ImageConfig struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	Env        []string `json:"env,omitempty" doc:"As NAME=VALUE."`
	User       string   `json:"user,omitempty"`
	WorkDir    string   `json:"work_dir,omitempty"`
	StopSignal string   `json:"stop_signal,omitempty"`
	Volumes    []string `json:"volumes,omitempty"`
}

// Ceilings cap what a sandbox may ask for. A field left out caps nothing.
type Ceilings struct {
	MaxCPUs    int      `json:"max_cpus,omitempty"`
	MaxMemory  Size     `json:"max_memory,omitempty"`
	MaxIdleTTL Duration `json:"max_idle_ttl,omitempty"`
	MaxTTL     Duration `json:"max_ttl,omitempty"`
}

// Policy is the workspace policy.
type Policy struct {
	Ceilings
	Gates Gates `json:"gates,omitzero" doc:"Features to turn off or on. A gate that is left out stays as it is."`
}

// Template is a named set of settings for new sandboxes.
type Template struct {
	Name string `json:"name,omitempty"`
	Settings
	Ceilings Ceilings `json:"ceilings,omitzero"`
}

// Secret describes a stored secret. Its value is never returned.
type Secret struct {
	Name      string    `json:"name"`
	Version   int       `json:"version"`
	UpdatedAt time.Time `json:"updated_at"`
}

// SecretRequest stores a secret.
type SecretRequest struct {
	Value     string `json:"value" writeOnly:"true"`
	Redeliver bool   `json:"redeliver,omitempty" doc:"Redeliver to the sandboxes that this makes stale."`
}

// SecretChange is the outcome of storing or removing a secret.
type SecretChange struct {
	Secret     Secret      `json:"secret"`
	Stale      []string    `json:"stale" doc:"IDs of the sandboxes that hold an older value."`
	Operations []Operation `json:"operations,omitempty" doc:"The redeliveries that were started."`
}

// Resources is an amount of CPU and memory.
type Resources struct {
	CPUs   int  `json:"cpus"`
	Memory Size `json:"memory"`
}

// Runtime describes what runs new sandboxes on a node.
type Runtime struct {
	Name        string `json:"name" doc:"microvm or gvisor"`
	Accelerator string `json:"accelerator" doc:"kvm or emulated for a microVM, and native for gVisor."`
	Detail      string `json:"detail,omitempty" doc:"Why this was chosen."`
	Faster      string `json:"faster,omitempty" doc:"How to get a faster one, if there is one."`
	Spares      Spares `json:"spares" doc:"VMs that are made ahead of the next starts."`
}

// Spares counts the VMs that a node makes ahead.
type Spares struct {
	Ready   int `json:"ready"`
	Pending int `json:"pending" doc:"Being made, or waiting for a moment in which no sandbox starts."`
}

// Info describes a running server.
type Info struct {
	Version  string       `json:"version"`
	Runtime  Runtime      `json:"runtime"`
	Cores    int          `json:"cores" doc:"The most CPUs that one sandbox can have."`
	Capacity Resources    `json:"capacity"`
	Reserved Resources    `json:"reserved"`
	RedisUp  bool         `json:"redis_up" doc:"Without Redis nothing parks for idleness."`
	Egress   EgressStatus `json:"egress" enum:"up,down,off" doc:"Guests have a network only while the egress daemon is up."`
}
