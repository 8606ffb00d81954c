package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// portWaitLimit is how long a create waits for its port to listen.
const portWaitLimit = 2 * time.Minute

// Create starts a new sandbox. Here and in the other operations, key is an idempotency key or empty.
func (c *Controller) Create(ctx context.Context, request api.CreateRequest, key string) (api.Operation, error) {
	return c.accept(ctx, history.NewCall(key, api.OperationCreate, "", request), func() (string, error) {
		rec, err := c.draft(request)
		if err != nil {
			return "", err
		}
		op, err := c.enrol(rec, api.OperationCreate)
		if err != nil {
			return "", err
		}
		c.operations.run(op, func(ctx context.Context, op *operation) error { return c.create(ctx, op, request.WaitPort) })
		return op.id, nil
	})
}

// draft checks a request against the template, the policy and what the workspace has.
func (c *Controller) draft(request api.CreateRequest) (rec record, err error) {
	var template api.Template
	if request.Template != "" {
		if template, err = c.templates.Get(request.Template); err != nil {
			return rec, err
		}
	}
	if rec.Spec, err = c.limits.Resolve(template, request.Settings); err != nil {
		return rec, err
	}
	image, imageErr := c.images.Get(rec.Spec.Image)
	_, secretsErr := c.vault.Stamps(rec.Spec.Secrets)
	rec.Name, rec.Image = request.Name, pinnedImage{image.Digest, image.Config}
	err = cmp.Or(c.CheckNode(request.Node), c.checkName(rec.Name), c.checkPolicy(&rec.Spec), c.checkDomainGate(rec.Spec.NetworkPolicy),
		c.checkPorts("", nil, rec.Spec.Ports), imageErr, secretsErr, c.checkCordon(&rec))
	if err != nil {
		return rec, err
	}
	return rec, c.checkSupplied(HandleImage.Of(image.Digest))
}

func (c *Controller) checkName(name string) error {
	return cmp.Or(spec.CheckSandboxName("name", name), c.sandboxes.checkFree(name), c.checkClaimed(name))
}

func (c *Controller) checkPolicy(s *spec.Spec) error {
	policy, err := c.templates.Policy()
	return cmp.Or(err, s.Within(policy))
}

// enrol gives a draft its identity and its reservation, and lists it as CREATING
// with the operation that it returns. The caller holds changing.
func (c *Controller) enrol(rec record, kind api.OperationKind) (op *operation, err error) {
	if err := c.space.Check(); err != nil {
		return nil, err
	}
	rec.ID = spec.NewSandboxID()
	if err := c.ledger.Reserve(rec.ID, rec.Spec.Size()); err != nil {
		return nil, err
	}
	cursor, err := c.addresses.Take()
	if err != nil {
		c.ledger.Release(rec.ID)
		return nil, err
	}
	rec.Address = cursor.Last
	c.db.Write(addressCursors.Put(addressCursorKey, cursor))
	if err := c.publish(rec.ID, rec.Spec.Ports); err != nil {
		c.addresses.Release(rec.Address)
		c.ledger.Release(rec.ID)
		return nil, err
	}
	rec.Status, rec.Disk, rec.HostKey, rec.LineageID = creating, Key(rec.ID), newHostKey(), cmp.Or(rec.LineageID, rec.ID)
	rec.Runtime = cmp.Or(rec.Runtime, c.driver.Runtime().Name)
	rec.CreatedAt = time.Now().UTC()
	rec.UpdatedAt = rec.CreatedAt

	// Nobody else can reach the sandbox until it is listed, so it needs no lock yet.
	sb := &sandbox{node: c.node, id: rec.ID, rec: rec}
	op = c.operations.beginLocked(sb, kind, "")
	sb.tellLocked(api.Event{Kind: api.EventStatus, Status: creating})
	c.publishLocked(sb)
	c.sandboxes.put(sb, "", rec.Name)
	c.sandboxes.putDomains(sb, nil, rec.Spec.Ports)
	return op, nil
}

func (c *Controller) create(ctx context.Context, op *operation, waitPort uint16) error {
	sb := op.sandbox
	rec := sb.record()
	// A disk that no durable record names is deleted at start-up.
	err := c.db.Flush(ctx)
	if err == nil {
		err = c.driver.Create(ctx, rec.Disk, rec.Runtime)
	}
	if err != nil {
		return op.fail(fmt.Errorf("make the disk: %w", err), api.CodeInternal)
	}
	instance, _, err := c.machines.start(ctx, sb, &rec)
	if err != nil {
		return op.fail(err, api.CodeBootFailed)
	}
	sb.mu.Lock()
	c.machines.serveLocked(sb, instance)
	err = op.settleLocked(running)
	lease := sb.leaseLocked()
	sb.mu.Unlock()
	if lease == nil {
		return cmp.Or(err, error(api.Errorf(api.CodeBootFailed, "the VM stopped as soon as it had started")))
	}
	defer lease.Release()
	if waitPort == 0 {
		return nil
	}
	return c.awaitPort(lease, waitPort)
}

// awaitPort comes after the operation has let go, so that a sandbox whose port
// will never listen can be removed meanwhile.
func (c *Controller) awaitPort(lease *Lease, port uint16) error {
	ctx, cancel := context.WithTimeout(c.serving, portWaitLimit+stepLimit)
	defer cancel()
	conn, err := lease.Guest().Dial(ctx, port, portWaitLimit)
	if err == nil {
		return conn.Close()
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Fault == protocol.FaultNotListening {
		return api.Errorf(api.CodePortNotListening, "nothing listened on port %d within %s; the sandbox is running, and `rouse logs %s` shows its output",
			port, api.Duration(portWaitLimit), lease.SandboxID())
	}
	return problemOf(fmt.Errorf("the sandbox stopped before port %d listened: %w", port, err), api.CodePortNotListening)
}
