package api

import "time"

// Status is where a sandbox stands in its lifecycle.
type Status string

// The statuses. Restoring and Archived are reserved: no sandbox enters them.
const (
	StatusCreating   Status = "CREATING"
	StatusRunning    Status = "RUNNING"
	StatusParking    Status = "PARKING"
	StatusParked     Status = "PARKED"
	StatusWaking     Status = "WAKING"
	StatusForking    Status = "FORKING"
	StatusFailed     Status = "FAILED"
	StatusTerminated Status = "TERMINATED"
	StatusRestoring  Status = "RESTORING"
	StatusArchived   Status = "ARCHIVED"
)

// Statuses lists every status.
func Statuses() []Status {
	return []Status{
		StatusCreating, StatusRunning, StatusParking, StatusParked, StatusWaking,
		StatusForking, StatusFailed, StatusTerminated, StatusRestoring, StatusArchived,
	}
}

// Depth says how much of a sandbox a wake had to bring back.
type Depth string

// The depths of a wake, fastest first.
const (
	// DepthWarm continued a paused VMM from the warm cache.
	DepthWarm Depth = "warm"
	// DepthMemory mapped the memory image into a new VMM.
	DepthMemory Depth = "memory"
	// DepthCold started the command again from the disk.
	DepthCold Depth = "cold"
)

// Env holds environment variables by name.
type Env map[string]string

// Labels are the user's own tags on a sandbox, by key.
type Labels map[string]string

// Hook is a command that runs inside a sandbox at a point of its lifecycle.
type Hook struct {
	Command []string `json:"command"`
	Timeout Duration `json:"timeout,omitempty" doc:"How long it may run. 30s by default."`
}

// Hooks are a sandbox's lifecycle hooks.
type Hooks struct {
	OnBoot     *Hook `json:"on_boot,omitempty"`
	OnWake     *Hook `json:"on_wake,omitempty"`
	OnFork     *Hook `json:"on_fork,omitempty"`
	BeforePark *Hook `json:"before_park,omitempty"`
}

// Schedule takes disk snapshots of a running sandbox. The zero value takes none.
type Schedule struct {
	Every Duration `json:"every,omitempty" doc:"The interval between snapshots."`
	Keep  int      `json:"keep,omitempty" doc:"How many scheduled snapshots to keep."`
}

// Settings are what a create request and a template have in common. A field
// left out takes the template's value, then the default.
type Settings struct {
	Image            string         `json:"image,omitempty" doc:"An imported image's name. base by default."`
	Command          []string       `json:"command,omitempty" doc:"Replaces the image's entrypoint and command."`
	Env              Env            `json:"env,omitempty"`
	Labels           Labels         `json:"labels,omitempty"`
	CPUs             int            `json:"cpus,omitempty" doc:"1 by default."`
	Memory           Size           `json:"memory,omitempty" doc:"A multiple of 16 MiB, at least 64 MiB. 512 MiB by default."`
	Ports            []Port         `json:"ports,omitempty"`
	IdleTTL          *Duration      `json:"idle_ttl,omitempty" doc:"Park after this long without activity."`
	TTL              *Duration      `json:"ttl,omitempty" doc:"Remove this long after creation."`
	Secrets          []string       `json:"secrets,omitempty" doc:"Names of the secrets to deliver."`
	Network          NetworkMode    `json:"network,omitempty"`
	NetworkPolicy    *NetworkPolicy `json:"network_policy,omitempty"`
	Hooks            Hooks          `json:"hooks,omitzero"`
	SnapshotSchedule *Schedule      `json:"snapshot_schedule,omitempty"`
}

// Sandbox is a sandbox as the API reports it.
type Sandbox struct {
	ID               string        `json:"id"`
	Name             string        `json:"name"`
	Status           Status        `json:"status"`
	Reason           string        `json:"reason" doc:"Why it failed, was removed, or last woke cold against expectation."`
	Runtime          string        `json:"runtime"`
	Node             string        `json:"node,omitempty" doc:"In a cluster, the node that has it."`
	Address          string        `json:"address"`
	SSHHostKey       string        `json:"ssh_host_key" doc:"The public key, in authorized_keys form."`
	ParentID         string        `json:"parent_id"`
	LineageID        string        `json:"lineage_id" doc:"The ID of its first ancestor, or its own."`
	Template         string        `json:"template,omitempty"`
	Image            string        `json:"image"`
	ImageDigest      string        `json:"image_digest"`
	Command          []string      `json:"command"`
	Env              Env           `json:"env,omitempty"`
	Labels           Labels        `json:"labels,omitempty"`
	CPUs             int           `json:"cpus"`
	Memory           Size          `json:"memory"`
	Ports            []Port        `json:"ports"`
	IdleTTL          Duration      `json:"idle_ttl,omitempty"`
	IdleDeadline     time.Time     `json:"idle_deadline,omitzero"`
	TTL              Duration      `json:"ttl,omitempty"`
	ExpiresAt        time.Time     `json:"expires_at,omitzero"`
	Secrets          []string      `json:"secrets,omitempty"`
	SecretsStale     bool          `json:"secrets_stale"`
	Network          NetworkMode   `json:"network"`
	NetworkPolicy    NetworkPolicy `json:"network_policy,omitzero"`
	NetworkNotices   []string      `json:"network_notices,omitempty" doc:"Where the network policy does less than it may seem to."`
	Hooks            Hooks         `json:"hooks,omitzero"`
	SnapshotSchedule Schedule      `json:"snapshot_schedule,omitzero"`
	HasMemory        bool          `json:"has_memory" doc:"It is parked with a memory image."`
	LastWake         Depth         `json:"last_wake"`
	OperationID      string        `json:"operation_id,omitempty" doc:"The operation in flight."`
	CreatedAt        time.Time     `json:"created_at"`
	UpdatedAt        time.Time     `json:"updated_at"`
}

// Stats is what a sandbox uses on the host. Reading it never wakes the sandbox.
type Stats struct {
	Status          Status  `json:"status"`
	CPUSeconds      float64 `json:"cpu_seconds" doc:"Used by its present VMM."`
	MemoryUsed      Size    `json:"memory_used" doc:"Host memory that only this sandbox holds."`
	DiskUsed        Size    `json:"disk_used"`
	MemoryImageSize Size    `json:"memory_image_size" doc:"Not counting pages shared with other sandboxes."`
	InFlight        int     `json:"in_flight" doc:"Open requests, streams and execs."`
}
