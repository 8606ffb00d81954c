// Package controller runs the lifecycle of a node's sandboxes.
package controller

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/journal"
	"github.com/rouse-vm/rouse/guest"
)

// Config is what a Controller is made of.
type Config struct {
	Dir string
	// Driver is closed by Shutdown.
	Driver Driver
	Images Images
	// Deadlines is run by the Controller, from New to Shutdown.
	Deadlines Deadlines
	Capacity  api.Resources
	Cores     int
	PortURL   func(ref string, port uint16) string
	Version   string
	Metrics   prometheus.Registerer
	Logger    *slog.Logger
}

// Deadlines keeps idle deadlines.
type Deadlines interface {
	Arm(id string, at time.Time)
	Touch(id string, idle time.Duration)
	Disarm(id string)
	Run(ctx context.Context, nominate func(id string), rebuild func())
	Up() bool
}

// Route is what a router needs to know of a sandbox.
type Route struct {
	ID      string
	Ports   []api.Port
	IdleTTL time.Duration
}

// Lease is admission to a running sandbox. Its Release touches the idle deadline.
type Lease struct{}

func (*Lease) Guest() *guest.Client             { return nil }
func (*Lease) SandboxID() string                { return "" }
func (*Lease) Woke() (api.Depth, time.Duration) { return "", 0 }
func (*Lease) Release()                         {}

// Controller runs the lifecycle.
type Controller struct{}

var errPending = api.Errorf(api.CodeUnavailable, "the lifecycle is not built yet")

func New(context.Context, Config) (*Controller, error)         { return nil, errPending }
func (*Controller) Shutdown(context.Context) error             { return errPending }
func (*Controller) Info(context.Context) api.Info              { return api.Info{} }
func (*Controller) Journal() *journal.Store                    { return nil }
func (*Controller) Peek(string) (string, *guest.Client, error) { return "", nil, errPending }
func (*Controller) Create(context.Context, api.CreateRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Park(context.Context, string, api.ParkRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Wake(context.Context, string, api.WakeRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Fork(context.Context, string, api.ForkRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Snapshot(context.Context, string, api.SnapshotRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Upgrade(context.Context, string, api.UpgradeRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Restore(context.Context, string, api.RestoreRequest, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Remove(context.Context, string, string) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Get(context.Context, string) (r api.Sandbox, err error) { return r, errPending }
func (*Controller) List(context.Context, api.SandboxFilter) (r api.Page[api.Sandbox], err error) {
	return r, errPending
}
func (*Controller) Update(context.Context, string, api.UpdateRequest) (r api.Sandbox, err error) {
	return r, errPending
}
func (*Controller) Stats(context.Context, string) (r api.Stats, err error) { return r, errPending }
func (*Controller) Operation(context.Context, string, time.Duration) (r api.Operation, err error) {
	return r, errPending
}
func (*Controller) Events(context.Context, api.EventFilter, time.Duration) (r api.Page[api.Event], err error) {
	return r, errPending
}
func (*Controller) Snapshots(context.Context, string) (r []api.Snapshot, err error) {
	return r, errPending
}
func (*Controller) GetSnapshot(context.Context, string) (r api.Snapshot, err error) {
	return r, errPending
}
func (*Controller) RemoveSnapshot(context.Context, string) error { return errPending }
func (*Controller) ImportImage(context.Context, string, io.Reader) (r api.Image, err error) {
	return r, errPending
}
func (*Controller) Images(context.Context) (r []api.Image, err error) { return r, errPending }
func (*Controller) RemoveImage(context.Context, string) error         { return errPending }
func (*Controller) PutTemplate(context.Context, api.Template) (r api.Template, err error) {
	return r, errPending
}
func (*Controller) Template(context.Context, string) (r api.Template, err error) {
	return r, errPending
}
func (*Controller) Templates(context.Context) (r []api.Template, err error) { return r, errPending }
func (*Controller) RemoveTemplate(context.Context, string) error            { return errPending }
func (*Controller) Policy(context.Context) (r api.Policy, err error)        { return r, errPending }
func (*Controller) SetPolicy(context.Context, api.Policy) (r api.Policy, err error) {
	return r, errPending
}
func (*Controller) PutSecret(context.Context, string, api.SecretRequest) (r api.SecretChange, err error) {
	return r, errPending
}
func (*Controller) Secrets(context.Context) (r []api.Secret, err error)       { return r, errPending }
func (*Controller) RemoveSecret(context.Context, string) error                { return errPending }
func (*Controller) Route(string) (r Route, err error)                         { return r, errPending }
func (*Controller) Admit(context.Context, string, bool) (r *Lease, err error) { return r, errPending }
