package controller

import (
	"context"
	"errors"
	"reflect"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/access"
	"github.com/rouse-vm/rouse/controller/workspace"
)

// Workspace is every record that belongs to no one sandbox. It holds the values of secrets.
type Workspace struct {
	Images    []api.Image            `json:"images,omitempty"`
	Templates []api.Template         `json:"templates,omitempty"`
	Secrets   []workspace.OpenSecret `json:"secrets,omitempty"`
	Tokens    []access.Stored        `json:"tokens,omitempty"`
	Policy    api.Policy             `json:"policy"`
}

// IsEmpty reports whether a user has yet to put anything in it.
func (w Workspace) IsEmpty() bool {
	return len(w.Images)+len(w.Templates)+len(w.Secrets)+len(w.Tokens) == 0 && w.Policy == api.Policy{}
}

// Workspace returns the records as they are on disk, for another node to Mirror.
func (c *Controller) Workspace(ctx context.Context) (w Workspace, err error) {
	err = c.change(ctx, func() error {
		var errs [4]error
		w.Images, errs[0] = c.images.Imported()
		w.Templates, errs[1] = c.templates.All()
		w.Secrets, errs[2] = c.vault.Open()
		w.Policy, errs[3] = c.templates.Policy()
		w.Tokens = c.keys.Shared()
		return errors.Join(errs[:]...)
	})
	return w, err
}

// Mirror replaces the records in one commit, with all that follows for sandboxes.
func (c *Controller) Mirror(ctx context.Context, w Workspace) error {
	var policyChanged bool
	err := c.change(ctx, func() error {
		c.keys.Mirror(w.Tokens)
		templates, templatesErr := c.templates.All()
		policy, policyErr := c.templates.Policy()
		changed, vaultErr := c.vault.Mirror(w.Secrets)
		for _, name := range changed {
			for _, sb := range c.usersOf(name) {
				sb.mu.Lock()
				c.checkSecretsLocked(sb)
				sb.mu.Unlock()
			}
		}
		for _, template := range templates {
			c.claimForTemplate(template.Name, nil)
		}
		for _, template := range w.Templates {
			c.claimForTemplate(template.Name, template.NetworkPolicy)
		}
		if policyChanged = !reflect.DeepEqual(policy, w.Policy); policyChanged {
			policyErr = c.templates.SetPolicy(w.Policy)
			c.setGates(w.Policy.Gates)
		}
		return errors.Join(templatesErr, policyErr, vaultErr, c.images.Mirror(w.Images), c.templates.Mirror(w.Templates))
	})
	// Also after a failed flush: the next try would see no change.
	if policyChanged {
		err = errors.Join(err, c.republishDomainRules(ctx))
	}
	return err
}

// SecretUsers lists the live sandboxes that name a secret.
func (c *Controller) SecretUsers(name string) (refs []string) {
	for _, sb := range c.usersOf(name) {
		rec := sb.record()
		refs = append(refs, rec.ref())
	}
	return refs
}

// FollowSecret is PutSecret for a value that Mirror has stored.
func (c *Controller) FollowSecret(ctx context.Context, name string, redeliver bool) (api.SecretChange, error) {
	return c.changeSecret(ctx, name, redeliver, func() (api.Secret, error) { return api.Secret{}, nil })
}
