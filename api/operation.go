package api

import "time"

// OperationKind is what an operation does.
type OperationKind string

// The kinds of operation. Each child of a fork has one of kind create.
const (
	OperationCreate   OperationKind = "create"
	OperationPark     OperationKind = "park"
	OperationWake     OperationKind = "wake"
	OperationFork     OperationKind = "fork"
	OperationSnapshot OperationKind = "snapshot"
	OperationRestore  OperationKind = "restore"
	OperationUpgrade  OperationKind = "upgrade"
	OperationRemove   OperationKind = "remove"
)

// OperationStatus says whether an operation has ended, and how.
type OperationStatus string

// The statuses of an operation.
const (
	OperationRunning   OperationStatus = "RUNNING"
	OperationSucceeded OperationStatus = "SUCCEEDED"
	OperationFailed    OperationStatus = "FAILED"
)

// Operation is lifecycle work that goes on after its request was answered.
type Operation struct {
	ID               string          `json:"id"`
	Kind             OperationKind   `json:"kind"`
	Status           OperationStatus `json:"status"`
	SandboxID        string          `json:"sandbox_id"`
	Error            *Error          `json:"error,omitempty"`
	Wake             Depth           `json:"wake,omitempty" doc:"How deep a wake was."`
	SnapshotID       string          `json:"snapshot_id,omitempty" doc:"The snapshot that it took."`
	Kept             []string        `json:"kept,omitempty" doc:"The paths that an upgrade found and carried over."`
	SnapshotsRemoved int             `json:"snapshots_removed,omitempty"`
	Children         []Child         `json:"children,omitempty" doc:"A fork's outcome per child."`
	StartedAt        time.Time       `json:"started_at"`
	EndedAt          time.Time       `json:"ended_at,omitzero"`
}

// Child is the outcome of one child of a fork. A child that was refused has an
// error and no sandbox.
type Child struct {
	Name        string          `json:"name,omitempty"`
	SandboxID   string          `json:"sandbox_id,omitempty"`
	OperationID string          `json:"operation_id,omitempty"`
	Status      OperationStatus `json:"status"`
	Error       *Error          `json:"error,omitempty"`
}

// EventKind is what an event records.
type EventKind string

// The kinds of event.
const (
	EventStatus     EventKind = "status"
	EventUpdated    EventKind = "updated"
	EventSnapshot   EventKind = "snapshot"
	EventHookFailed EventKind = "hookFailed"
	EventWarning    EventKind = "warning"
)

// Event is one entry of the event log.
type Event struct {
	Seq         uint64    `json:"seq" doc:"Its place in its node's log. Outside a cluster, also the cursor for the events after it."`
	Node        string    `json:"node,omitempty" doc:"In a cluster, the node that recorded it."`
	Time        time.Time `json:"time"`
	Kind        EventKind `json:"kind"`
	SandboxID   string    `json:"sandbox_id"`
	SandboxName string    `json:"sandbox_name,omitempty"`
	OperationID string    `json:"operation_id,omitempty"`
	From        Status    `json:"from,omitempty"`
	Status      Status    `json:"status,omitempty"`
	Message     string    `json:"message,omitempty"`
	Output      string    `json:"output,omitempty" doc:"The end of a failed hook's output."`
}
