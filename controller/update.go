package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// ttlSlack is how far in the past a new absolute TTL may end. Further back it was
// probably meant to count from now, and would remove the sandbox by mistake.
const ttlSlack = time.Minute

// Update changes the settings that a request names, and no others. It is no
// operation, and does not wait for one.
func (c *Controller) Update(ctx context.Context, ref string, request api.UpdateRequest) (view api.Sandbox, err error) {
	err = c.change(ctx, func() error {
		rec, err := c.sandboxes.liveRecord(ref)
		if err != nil {
			return err
		}
		// The checks lock other sandboxes, so this one is locked only after them.
		next, err := c.updated(rec, request)
		if err != nil {
			return err
		}
		sb, err := c.sandboxes.lockLive(rec.ID)
		if err != nil {
			return err
		}
		defer sb.mu.Unlock()
		if err := c.publish(sb.id, next.Spec.Ports); err != nil {
			return err
		}
		c.sandboxes.put(sb, sb.rec.Name, next.Name)
		c.sandboxes.putDomains(sb, sb.rec.Spec.Ports, next.Spec.Ports)
		sb.rerouteLocked()
		if sb.rec.Spec.Schedule != next.Spec.Schedule {
			sb.nextSnapshot = time.Time{}
		}
		// An upgrade may have changed the image since the record was read.
		next.Spec.Image = sb.rec.Spec.Image
		sb.rec.Name, sb.rec.Spec, sb.rec.UpdatedAt = next.Name, next.Spec, time.Now().UTC()
		sb.tellLocked(api.Event{Kind: api.EventUpdated, Message: "changed " + namedFields(request)})
		if request.Name != nil {
			c.publishLocked(sb)
		}
		c.checkSecretsLocked(sb)
		sb.armLocked()
		view = c.viewLocked(sb)
		return nil
	})
	return view, err
}

func (c *Controller) updated(rec record, request api.UpdateRequest) (record, error) {
	policy, err := c.templates.Policy()
	if err != nil {
		return rec, err
	}
	before := rec.Spec.Ports
	if rec.Spec, err = rec.Spec.Updated(request, policy); err != nil {
		return rec, err
	}
	if age := time.Since(rec.CreatedAt); request.TTL != nil && rec.Spec.TTL != 0 && age > time.Duration(rec.Spec.TTL)+ttlSlack {
		return rec, api.Invalid("ttl", "is %s and counts from creation, which was %s ago, so the sandbox would be removed at once; give a longer one",
			rec.Spec.TTL, api.Duration(age.Round(time.Second)))
	}
	if request.Name != nil && *request.Name != rec.Name {
		rec.Name, err = *request.Name, c.checkName(*request.Name)
	}
	_, secretsErr := c.vault.Stamps(rec.Spec.Secrets)
	return rec, cmp.Or(err, secretsErr, c.checkPorts(rec.ID, before, rec.Spec.Ports))
}

// namedFields lists the fields of a request as the API spells them.
func namedFields(request api.UpdateRequest) string {
	var fields map[string]json.RawMessage
	text, _ := json.Marshal(request)
	_ = json.Unmarshal(text, &fields)
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(fields)), ", "), "nothing")
}
