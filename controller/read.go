package controller

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// The number of items on a page.
const (
	defaultPage = 100
	maxPage     = 1000
)

// PageSize is the number of items that a page has.
func PageSize(paging api.Paging) int { return min(cmp.Or(max(paging.Limit, 0), defaultPage), maxPage) }

// Get reads a sandbox by ID or name. Like every read, it wakes nothing and is not activity.
func (c *Controller) Get(_ context.Context, ref string) (api.Sandbox, error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return api.Sandbox{}, err
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return c.viewLocked(sb), nil
}

func (c *Controller) viewLocked(sb *sandbox) api.Sandbox {
	rec, s := &sb.rec, &sb.rec.Spec
	view := api.Sandbox{
		ID: rec.ID, Name: rec.Name, Status: rec.Status, Reason: rec.Reason, Runtime: rec.Runtime, Node: c.nodeName(),
		Address: rec.Address.String(), SSHHostKey: rec.HostKey.Public, ParentID: rec.ParentID, LineageID: rec.LineageID,
		Template: s.Template, Image: s.Image, ImageDigest: rec.Image.Digest,
		Command: append([]string{}, s.Main(rec.Image.Config).Args...), Env: s.Env, Labels: s.Labels,
		CPUs: s.CPUs, Memory: s.Memory, Ports: append([]api.Port{}, s.Ports...),
		IdleTTL: s.IdleTTL, IdleDeadline: sb.idleDeadlineLocked().UTC(), TTL: s.TTL, ExpiresAt: rec.expiresAt(),
		Secrets: s.Secrets, SecretsStale: sb.staleLocked(), Network: s.Network, NetworkPolicy: s.NetworkPolicy, NetworkNotices: c.networkView(rec).Notices,
		Hooks: s.Hooks, SnapshotSchedule: s.Schedule, HasMemory: rec.HasMemory, LastWake: rec.LastWake,
		CreatedAt: rec.CreatedAt, UpdatedAt: rec.UpdatedAt,
	}
	for i, port := range view.Ports {
		view.Ports[i].URL = c.config.PortURL(rec.ref(), port.Port)
	}
	if sb.op != nil {
		view.OperationID = sb.op.id
	}
	return view
}

// List returns one page of sandboxes, oldest first.
func (c *Controller) List(_ context.Context, filter api.SandboxFilter) (page api.Page[api.Sandbox], err error) {
	after, cursorErr := ParseCursor(filter.Cursor)
	selects, err := c.selector(filter)
	if err := cmp.Or(cursorErr, err); err != nil {
		return page, err
	}
	for sb := range c.sandboxes.youngerThan(after) {
		sb.mu.Lock()
		switch {
		case !selects(&sb.rec):
		case len(page.Items) < PageSize(filter.Paging):
			page.Items, after = append(page.Items, c.viewLocked(sb)), sb.rec.birth()
		default:
			page.Next = after.String()
		}
		sb.mu.Unlock()
		if page.Next != "" {
			break
		}
	}
	return page, nil
}

func (c *Controller) selector(filter api.SandboxFilter) (func(*record) bool, error) {
	only, onlyErr := c.named(filter.Sandbox)
	parent, parentErr := c.named(filter.Parent)
	relative, lineageErr := c.named(filter.Lineage)
	return func(rec *record) bool {
		for key, want := range filter.Labels {
			if value, ok := rec.Spec.Labels[key]; !ok || value != want {
				return false
			}
		}
		return (rec.Status == filter.Status || filter.Status == "" && rec.Status != terminated) &&
			(filter.Sandbox == "" || rec.ID == only.ID) &&
			(filter.Parent == "" || rec.ParentID == parent.ID) &&
			(filter.Lineage == "" || rec.LineageID == relative.LineageID)
	}, cmp.Or(onlyErr, parentErr, lineageErr)
}

// named returns the record of the sandbox that a filter names, if it names one.
func (c *Controller) named(ref string) (record, error) {
	if ref == "" {
		return record{}, nil
	}
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return record{}, err
	}
	return sb.record(), nil
}

func errCursor(cursor string) error {
	return api.Invalid("cursor", "%.64q is not the next of an earlier page", cursor)
}

// Events returns one page of events, oldest first, and waits that long for there to be one.
func (c *Controller) Events(ctx context.Context, filter api.EventFilter, wait time.Duration) (page api.Page[api.Event], err error) {
	after, err := strconv.ParseUint(cmp.Or(filter.Cursor, "0"), 10, 63)
	if err != nil {
		return page, errCursor(filter.Cursor)
	}
	rec, err := c.named(filter.Sandbox)
	if err != nil {
		return page, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.serving, cancel)()
	page, err = c.history.Events(ctx, rec.ID, after, PageSize(filter.Paging), wait)
	for i := range page.Items {
		page.Items[i].Node = c.nodeName()
	}
	if len(page.Items) == 0 && c.serving.Err() != nil {
		return page, errStopping
	}
	return page, err
}

// Stats reports what a sandbox uses on the host.
func (c *Controller) Stats(_ context.Context, ref string) (api.Stats, error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return api.Stats{}, err
	}
	sb.mu.Lock()
	stats, r, disk := api.Stats{Status: sb.rec.Status}, sb.run, sb.rec.Disk
	if r != nil {
		stats.InFlight = r.inFlight
	}
	sb.mu.Unlock()
	if r != nil {
		// A VMM that has just ended uses nothing.
		usage, _ := r.instance.Usage()
		stats.CPUSeconds, stats.MemoryUsed = usage.CPUSeconds, usage.Memory
	}
	stored, err := c.driver.Stat(disk)
	stats.DiskUsed, stats.MemoryImageSize = stored.DiskUsed, stored.MemoryImageSize
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return stats, err
}
