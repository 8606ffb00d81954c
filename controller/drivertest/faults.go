package drivertest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/internal/driver"
)

// kill ends a VM as a signal from outside would.
func kill(vm driver.VM) { vm.(interface{ Kill() }).Kill() }

func killedVM(t *testing.T, b *Box) {
	t.Helper()
	b.Shell("echo kept > /file; sync; rm /bin/yes; echo too | dd of=/other conv=fsync status=none")
	kill(b.Driver.VM(b.Key))
	if err := b.Ended(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("it ended with %v", err)
	}
	b.Start(api.DepthCold)
	b.Expect("cat /file /other; test ! -e /bin/yes", "kept\ntoo")
}

func killedWarmVM(t *testing.T, b *Box) {
	t.Helper()
	b.Count("1")
	vm := b.Driver.VM(b.Key)
	b.Park()
	kill(vm)
	b.Start(api.DepthMemory)
	b.Count("2")
}

func passingError(t *testing.T, b *Box) {
	t.Helper()
	b.Count("1")
	b.Park()
	b.Driver.MakeRoom(0)
	disk := b.Folder().Disk()
	b.Must(os.Rename(disk, disk+".away"))
	b.Must(os.Mkdir(disk, 0o700))
	if _, _, err := b.Driver.Start(b.Context(), b.Machine); err == nil {
		t.Fatal("it started with no disk")
	}
	b.Must(os.Remove(disk))
	b.Must(os.Rename(disk+".away", disk))
	b.Start(api.DepthMemory)
	b.Count("2")
}

func evictsOldest(t *testing.T, older *Box) {
	t.Helper()
	newer := NewBox(t, older.Driver, older.ImageDigest)
	newer.Start(api.DepthCold)
	older.Park()
	vm := newer.Driver.VM(newer.Key)
	newer.Park()
	usage, err := vm.Usage()
	older.Must(err)
	older.Driver.MakeRoom(usage.Memory * 5 / 4)
	older.Start(api.DepthMemory)
	newer.Start(api.DepthWarm)
}

func (s Subject) recovers(t *testing.T, live *Box) {
	t.Helper()
	old := live.Driver
	parked, dead, paused := NewBox(t, old, live.ImageDigest), NewBox(t, old, live.ImageDigest), NewBox(t, old, live.ImageDigest)
	live.Count("1")
	for _, b := range []*Box{parked, dead, paused} {
		b.Start(api.DepthCold)
		b.Count("1")
	}
	warmVM, deadVM := old.VM(parked.Key), old.VM(dead.Key)
	parked.Park()
	live.Must(old.VM(paused.Key).Pause(live.Context()))
	live.Must(old.VM(paused.Key).Settle(live.Context()))
	flood := live.Instance.Guest()
	go func() { _, _, _ = flood.Run(t.Context(), []string{"yes"}, 0) }()
	live.Shell("until pidof yes; do sleep 0.1; done")
	old.Abandon()
	kill(deadVM)

	d, _ := s.Open(t)
	found, err := d.Recover(t.Context())
	live.Must(err)
	state := func(b *Box) controller.Recovered {
		b.Driver = d
		return found[slices.IndexFunc(found, func(r controller.Recovered) bool { return r.Key == b.Key })]
	}
	for _, b := range []*Box{live, paused} {
		if b.Instance = state(b).Instance; b.Instance == nil || !b.Resume() {
			t.Fatal("a live VM was not adopted")
		}
		b.Count("2")
		b.Shell("echo written > /file; sync")
	}
	live.Park()
	d.MakeRoom(0)
	live.Start(api.DepthMemory)
	live.Count("3")

	<-warmVM.Exited()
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
