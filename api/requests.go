package api

// CreateRequest asks for a new sandbox.
type CreateRequest struct {
	Name     string `json:"name,omitempty"`
	Template string `json:"template,omitempty"`
	Node     string `json:"node,omitempty" doc:"The node to run on. By default one with room."`
	WaitPort uint16 `json:"wait_port,omitempty" doc:"End the operation only once this port listens."`
	Settings
}

// UpdateRequest changes the fields that it names and leaves the rest. A TTL of
// zero, written "none", clears it.
type UpdateRequest struct {
	Name             *string   `json:"name,omitempty"`
	IdleTTL          *Duration `json:"idle_ttl,omitempty"`
	TTL              *Duration `json:"ttl,omitempty"`
	Labels           Labels    `json:"labels,omitempty" doc:"Labels to add or change."`
	RemoveLabels     []string  `json:"remove_labels,omitempty"`
	Ports            *[]Port   `json:"ports,omitempty" doc:"Replaces all ports."`
	OpenPorts        []Port    `json:"open_ports,omitempty" doc:"Ports to add or change."`
	ClosePorts       []uint16  `json:"close_ports,omitempty"`
	Secrets          *[]string `json:"secrets,omitempty" doc:"Replaces the list of secrets."`
	Hooks            *Hooks    `json:"hooks,omitempty" doc:"Replaces all hooks."`
	SnapshotSchedule *Schedule `json:"snapshot_schedule,omitempty"`
}

// ParkRequest asks to park a sandbox.
type ParkRequest struct {
	NoMemory bool `json:"no_memory,omitempty" doc:"End its processes and keep only the disk."`
}

// WakeRequest asks to wake a sandbox.
type WakeRequest struct {
	RedeliverSecrets bool `json:"redeliver_secrets,omitempty" doc:"If its secrets are stale, boot cold with the current ones."`
}

// ForkRequest asks for copies of a sandbox.
type ForkRequest struct {
	Count int      `json:"count,omitempty" doc:"By default one per name, or one."`
	Names []string `json:"names,omitempty" doc:"Names for the first children."`
}

// SnapshotRequest asks for a snapshot of a sandbox.
type SnapshotRequest struct {
	Name       string `json:"name"`
	WithMemory bool   `json:"with_memory,omitempty"`
}

// RestoreRequest asks for a new sandbox from a snapshot.
type RestoreRequest struct {
	Name       string `json:"name,omitempty"`
	WithMemory bool   `json:"with_memory,omitempty"`
	CPUs       int    `json:"cpus,omitempty" doc:"Only for a cold restore."`
	Memory     Size   `json:"memory,omitempty" doc:"Only for a cold restore."`
	Runtime    string `json:"runtime,omitempty" enum:"microvm,gvisor" doc:"Only for a cold restore. By default the original's."`
}

// UpgradeRequest moves a sandbox to another image, or back.
type UpgradeRequest struct {
	Image    string   `json:"image,omitempty"`
	Keep     []string `json:"keep,omitempty" doc:"Paths to carry over. By default the images' volumes."`
	Rollback bool     `json:"rollback,omitempty" doc:"Return to the image and disk from before the last upgrade."`
}

// Paging selects one page of a list.
type Paging struct {
	// Limit is the most items to return; zero means the server's default.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is one page of a list.
type Page[T any] struct {
	Items        []T      `json:"items"`
	Next         string   `json:"next,omitempty" doc:"The cursor of the next page; absent on the last, except for events."`
	MissingNodes []string `json:"missing_nodes,omitempty" doc:"The nodes that are down, whose items are left out."`
}

// SandboxFilter selects sandboxes. Without a status it leaves out removed ones.
type SandboxFilter struct {
	Sandbox string
	Status  Status
	Labels  Labels
	Parent  string
	Lineage string
	Paging
}

// EventFilter selects events, oldest first.
type EventFilter struct {
	Sandbox string
	Paging
}
