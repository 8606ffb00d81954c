package ignite

import (
	"slices"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/drivertest"
)

// abandon drops an instance's connections in the middle of whatever they carry,
// as the end of our process would.
func abandon(i *instance) {
	e := i.epoch.Load()
	e.leaving.Store(true)
	_ = e.host.Close()
	i.vmm.Control.Close()
	i.finish(nil)
}

func TestRecoverAdoptsLiveVMMsAndKeepsParkedImages(t *testing.T) {
	config := testConfig(t)
	old, live := running(t, config)
	parked, dead := drivertest.NewBox(t, old, live.ImageDigest), drivertest.NewBox(t, old, live.ImageDigest)
	parked.Start(api.DepthCold)
	dead.Start(api.DepthCold)
	for _, b := range []*drivertest.Box{live, parked, dead} {
		b.Count("1")
	}
	warmVMM, deadVMM := old.instance(parked.Key).vmm, old.instance(dead.Key).vmm
	parked.Park()
	flood := live.Instance.Guest()
	go func() { _, _, _ = flood.Run(t.Context(), []string{"yes"}, 0) }()
	live.Shell("until pidof yes; do sleep 0.1; done")
	abandon(old.instance(live.Key))
	abandon(old.instance(dead.Key))
	deadVMM.Kill()

	d, _ := open(t, config)
	found, err := d.Recover(t.Context())
	must(t, err)
	state := func(b *drivertest.Box) controller.Recovered {
		b.Driver = d
		return found[slices.IndexFunc(found, func(r controller.Recovered) bool { return r.Key == b.Key })]
	}
	if live.Instance = state(live).Instance; live.Instance == nil || !live.Resume() {
		t.Fatal("the live VMM was not adopted")
	}
	live.Count("2")
	live.Park()
	d.MakeRoom(0)
	live.Start(api.DepthMemory)
	live.Count("3")

	<-warmVMM.Exited()
	if r := state(parked); r.Instance != nil || !r.HasMemory {
		t.Errorf("the parked state is %+v", r)
	}
	parked.Start(api.DepthMemory)
	parked.Count("2")

	if r := state(dead); r.Instance != nil || r.HasMemory {
		t.Errorf("the dead state is %+v", r)
	}
	dead.Start(api.DepthCold)
	dead.Count("1")
}
