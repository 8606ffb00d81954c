package workspace

import (
	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store"
)

const (
	policies  = store.Table[api.Policy]("policy")
	policyKey = "workspace"
)

// Templates are the templates, and the policy that stands above them all.
type Templates struct {
	shelf shelf[api.Template]
	node  spec.Node
}

// NewTemplates returns the templates in a database.
func NewTemplates(db *store.DB, node spec.Node) Templates {
	return Templates{shelf[api.Template]{db, "templates", "template"}, node}
}

// Get reads a template.
func (t Templates) Get(name string) (api.Template, error) { return t.shelf.get(name) }

// All lists the templates by name.
func (t Templates) All() ([]api.Template, error) { return t.shelf.all() }

// Put stores a template. Its image and secrets need not exist until it is used.
func (t Templates) Put(template api.Template) error {
	if err := t.node.CheckTemplate(template); err != nil {
		return err
	}
	return t.shelf.put(template.Name, template)
}

// Remove deletes a template.
func (t Templates) Remove(name string) error { return t.shelf.remove(name) }

// Policy reads the workspace policy, which at first caps nothing.
func (t Templates) Policy() (api.Policy, error) {
	policy, _, err := policies.Get(t.shelf.db, policyKey)
	return policy, err
}

// SetPolicy replaces the workspace policy.
func (t Templates) SetPolicy(policy api.Policy) error {
	err := spec.CheckCeilings("", policy.Ceilings)
	if err == nil {
		t.shelf.db.Write(policies.Put(policyKey, policy))
	}
	return err
}
