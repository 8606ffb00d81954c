package controller

import "github.com/rouse-vm/rouse/api"

const (
	creating   = api.StatusCreating
	running    = api.StatusRunning
	parking    = api.StatusParking
	parked     = api.StatusParked
	waking     = api.StatusWaking
	forking    = api.StatusForking
	failed     = api.StatusFailed
	terminated = api.StatusTerminated
)

// state is one row of the lifecycle.
type state struct {
	// next are the statuses that may follow it.
	next []api.Status
	// takes are the operations that may start in it. A state with none lasts only
	// as long as the operation that entered it.
	takes []api.OperationKind
}

// lifecycle is every status that a sandbox can have. sandbox.moveLocked is the
// only way from one to another.
var lifecycle = map[api.Status]state{
	creating: {next: []api.Status{running, failed}},
	running: {
		next:  []api.Status{parking, forking, failed, terminated},
		takes: []api.OperationKind{api.OperationPark, api.OperationWake, api.OperationFork, api.OperationSnapshot, api.OperationUpgrade, api.OperationRemove},
	},
	parking: {next: []api.Status{parked, running, failed}},
	parked: {
		next:  []api.Status{waking, forking, failed, terminated},
		takes: []api.OperationKind{api.OperationPark, api.OperationWake, api.OperationFork, api.OperationSnapshot, api.OperationUpgrade, api.OperationRemove},
	},
	waking:  {next: []api.Status{running, parked, failed}},
	forking: {next: []api.Status{running, parked, failed}},
	failed: {
		next:  []api.Status{waking, failed, terminated},
		takes: []api.OperationKind{api.OperationWake, api.OperationSnapshot, api.OperationUpgrade, api.OperationRemove},
	},
	terminated: {},
}
