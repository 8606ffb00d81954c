package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/workspace"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// courier is the only way from the vault to a guest.
type courier struct {
	vault    workspace.Vault
	changing *sync.Mutex
}

// deliver gives a booting guest the current values of its sandbox's secrets.
func (c courier) deliver(ctx context.Context, sb *sandbox, g *guest.Client) error {
	values, err := c.sign(sb)
	if err != nil || len(values) == 0 {
		return err
	}
	// After a crash, a guest that holds secrets must not pass for one that can be forked.
	if err := sb.db.Flush(ctx); err != nil {
		return err
	}
	return step(ctx, "deliver the secrets", func(ctx context.Context) error { return g.SetSecrets(ctx, values) })
}

// sign reads a sandbox's secrets and records that it has them, with no change in between.
func (c courier) sign(sb *sandbox) ([]protocol.Secret, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	values, stamps, err := c.vault.Reveal(sb.record().Spec.Secrets)
	if err == nil {
		sb.edit(func(rec *record) { rec.Delivered, rec.Outdated = stamps, false })
	}
	return values, err
}

// redact hides a sandbox's secrets in a hook's output. Values that have been
// replaced are no longer known, so then it hides everything.
func (c courier) redact(sb *sandbox, output string) string {
	c.changing.Lock()
	defer c.changing.Unlock()
	delivered := sb.record().Delivered
	values, stamps, err := c.vault.Reveal(slices.Collect(maps.Keys(delivered)))
	if err != nil || !maps.Equal(stamps, delivered) {
		return "[withheld: it may show secrets that have since changed]"
	}
	return workspace.Redact(output, values)
}

// PutSecret stores a secret, and lists the sandboxes that hold an older value.
// Whether a busy one does is known only once its operation ends, so it waits a while for that.
func (c *Controller) PutSecret(ctx context.Context, name string, request api.SecretRequest) (api.SecretChange, error) {
	return c.changeSecret(ctx, name, request.Redeliver, func() (api.Secret, error) { return c.vault.Put(name, request.Value) })
}

func (c *Controller) changeSecret(ctx context.Context, name string, redeliver bool, put func() (api.Secret, error)) (api.SecretChange, error) {
	change := api.SecretChange{Stale: []string{}}
	var started []string
	noteLocked := func(sb *sandbox) {
		if sb.staleLocked() {
			change.Stale = append(change.Stale, sb.id)
			if redeliver && sb.op == nil && c.accepting() == nil {
				started = append(started, c.redeliverLocked(sb).id)
			}
		}
	}
	var busy []*sandbox
	err := c.change(ctx, func() (err error) {
		if change.Secret, err = put(); err != nil {
			return err
		}
		for _, sb := range c.usersOf(name) {
			sb.mu.Lock()
			if c.checkSecretsLocked(sb); sb.op != nil && sb.rec.Outdated {
				busy = append(busy, sb)
			} else {
				noteLocked(sb)
			}
			sb.mu.Unlock()
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(ctx, yieldLimit)
	defer cancel()
	for _, sb := range busy {
		_ = sb.await(ctx, func() bool { return sb.op == nil })
		noteLocked(sb)
		sb.mu.Unlock()
	}
	for _, id := range started {
		if op, err := c.history.Operation(id); err == nil {
			change.Operations = append(change.Operations, op)
		}
	}
	return change, err
}

// Secrets describes the secrets, without their values.
func (c *Controller) Secrets(context.Context) ([]api.Secret, error) { return c.vault.All() }

// RemoveSecret deletes a secret that no sandbox needs for its next boot.
func (c *Controller) RemoveSecret(ctx context.Context, name string) error {
	return c.change(ctx, func() error {
		if err := CheckUnused(name, c.SecretUsers(name)); err != nil {
			return err
		}
		return c.vault.Remove(name)
	})
}

// CheckUnused refuses the removal of a secret that has users.
func CheckUnused(secret string, users []string) error {
	if len(users) > 0 {
		return api.Errorf(api.CodeInUse, "secret %s is used by %.300s: take it off them with `rouse set`, or remove them", secret, strings.Join(users, ", "))
	}
	return nil
}

// usersOf lists the live sandboxes that name a secret, by ID.
func (c *Controller) usersOf(name string) []*sandbox {
	users := slices.DeleteFunc(c.sandboxes.all(), func(sb *sandbox) bool {
		rec := sb.record()
		return rec.gone() || !slices.Contains(rec.Spec.Secrets, name)
	})
	slices.SortFunc(users, func(a, b *sandbox) int { return strings.Compare(a.id, b.id) })
	return users
}

// checkSecretsLocked notes whether a sandbox would now be given other secrets than
// it was. The caller holds changing.
func (c *Controller) checkSecretsLocked(sb *sandbox) {
	stamps, err := c.vault.Stamps(sb.rec.Spec.Secrets)
	wasStale := sb.staleLocked()
	sb.rec.Outdated = err != nil || !maps.Equal(stamps, sb.rec.Delivered)
	sb.saveLocked()
	if sb.staleLocked() && !wasStale {
		sb.tellLocked(api.Event{Kind: api.EventWarning, Message: fmt.Sprintf(
			"its secrets are stale: once parked, it wakes only with `rouse wake %s --redeliver-secrets`", sb.rec.ref())})
	}
}
