package daemon

import (
	"errors"
	"fmt"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/ignite"
)

const (
	auto   = "auto"
	getKVM = "run roused on a host with KVM, as a member of the kvm group"
)

// chooseRuntime takes a microVM on KVM, else gVisor, else an emulated microVM, unless the
// flags say which. Naming an accelerator is asking for a microVM.
func (o *Options) chooseRuntime(open func(name string) (api.Runtime, error)) (api.Runtime, error) {
	openGVisor := func() (api.Runtime, error) {
		sandboxed, err := open(gvisor.Name)
		sandboxed.Faster = "for a whole Linux kernel at native speed, " + getKVM
		return sandboxed, err
	}
	if o.Runtime == gvisor.Name {
		return openGVisor()
	}
	microVM, err := open(ignite.Name)
	if microVM.Accelerator == ignite.KVM {
		return microVM, err
	}
	microVM.Faster = getKVM + "; or use gVisor: `rouse setup --gvisor`, then run roused as root, or as a user that `rouse setup --gvisor-user` has set up"
	if o.Runtime == ignite.Name || o.Accelerator != auto {
		microVM.Faster += ", with --runtime gvisor"
		return microVM, err
	}
	why := microVM.Detail
	if err != nil {
		why = err.Error()
	}
	sandboxed, gvisorErr := openGVisor()
	switch {
	case gvisorErr == nil:
		sandboxed.Detail = why + "; " + sandboxed.Detail
		return sandboxed, nil
	case err != nil:
		return api.Runtime{}, errors.Join(err, gvisorErr)
	}
	microVM.Detail = fmt.Sprintf("%s; %v", why, gvisorErr)
	return microVM, nil
}
