package daemon

import (
	"context"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/ignite"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/driver"
)

func (d *daemon) newDriver(ctx context.Context, images *image.Store) (controller.Driver, error) {
	if d.Driver != nil {
		return d.Driver, nil
	}
	agent, err := sibling("rouse-guest")
	if err != nil {
		return nil, err
	}
	return driver.New(ctx, driver.Config{
		Dir: d.dir.Join("sandboxes"), WarmCache: d.WarmCache, Spares: int(d.Spares), Choose: d.chooseRuntime, Logger: d.log,
		Runtimes: []driver.Runtime{
			ignite.New(ignite.Config{Dir: d.dir.Join(ignite.Name), Agent: agent, Kernel: d.Kernel, Accelerator: d.Accelerator, Images: images, Logger: d.log}),
			gvisor.New(gvisor.Config{Dir: d.dir.Join(gvisor.Name), Agent: agent, Images: images}),
		},
	})
}
