//go:build full

package gvisor

import (
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestAGuestThatFillsItsMemoryAndWritesMoreThanThatStillParks(t *testing.T) {
	_, b := running(t)
	b.Shell("mkdir /big; mount -t tmpfs -o size=1g big /big; yes | head -c 120m > /big/fill; dd if=/dev/zero of=/file bs=1M count=400")
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect("stat -c %s /file; tail -c 2 /big/fill", "419430400\ny")
}
