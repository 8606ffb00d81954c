package controller

import (
	"context"
	"errors"

	"github.com/rouse-vm/rouse/api"
)

// PutTemplate creates or replaces a template. Sandboxes made from it stay as they are.
func (c *Controller) PutTemplate(ctx context.Context, template api.Template) (api.Template, error) {
	return template, c.change(ctx, func() error {
		err := c.templates.Put(template)
		if err == nil {
			c.claimForTemplate(template.Name, template.NetworkPolicy)
		}
		return err
	})
}

// Template reads a template.
func (c *Controller) Template(_ context.Context, name string) (api.Template, error) {
	return c.templates.Get(name)
}

// Templates lists the templates by name.
func (c *Controller) Templates(context.Context) ([]api.Template, error) { return c.templates.All() }

// RemoveTemplate deletes a template.
func (c *Controller) RemoveTemplate(ctx context.Context, name string) error {
	return c.change(ctx, func() error {
		c.claimForTemplate(name, nil)
		return c.templates.Remove(name)
	})
}

// Policy reads the workspace policy. It names every gate, so that setting it again restores them all.
func (c *Controller) Policy(context.Context) (api.Policy, error) {
	policy, err := c.templates.Policy()
	policy.Gates = policy.Gates.Overlay(api.Gates{})
	return policy, err
}

// SetPolicy replaces the ceilings, and changes the gates that are named: one that was
// turned off must not come back on by being left out. The ceilings hold for what is
// asked for from now on, and the gates also for the streams that are open.
func (c *Controller) SetPolicy(ctx context.Context, policy api.Policy) (api.Policy, error) {
	return c.changePolicy(ctx, func(old api.Policy) api.Policy {
		return api.Policy{Ceilings: policy.Ceilings, Gates: old.Gates.Overlay(policy.Gates)}
	})
}

// SetGates changes the gates that are named, and returns them all.
func (c *Controller) SetGates(ctx context.Context, changes api.Gates) (api.Gates, error) {
	policy, err := c.changePolicy(ctx, func(policy api.Policy) api.Policy {
		policy.Gates = policy.Gates.Overlay(changes)
		return policy
	})
	return policy.Gates, err
}

func (c *Controller) changePolicy(ctx context.Context, edit func(api.Policy) api.Policy) (policy api.Policy, err error) {
	err = c.change(ctx, func() error {
		old, err := c.templates.Policy()
		if err != nil {
			return err
		}
		policy = edit(old)
		if err = c.templates.SetPolicy(policy); err == nil {
			c.setGates(policy.Gates)
		}
		return err
	})
	return policy, errors.Join(err, c.republishDomainRules(ctx))
}
