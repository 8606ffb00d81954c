package memory

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/driver"
)

const testSize = maxDelta + 8<<20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load maps a folder's image into this process, as a VMM would.
func load(t *testing.T, dir string) ([]byte, RAM) {
	t.Helper()
	base, err := OpenBase(dir)
	must(t, err)
	defer base.Close()
	pages, err := unix.Mmap(int(base.Fd()), 0, testSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(pages)) })
	ram := RAM{os.Getpid(), uintptr(unsafe.Pointer(&pages[0])), testSize}
	if _, err := os.Stat(filepath.Join(dir, deltaFile)); err == nil {
		delta, err := Open(dir, testSize)
		must(t, err)
		defer delta.Close()
		must(t, errors.Join(delta.Check(), delta.Apply(ram)))
	}
	return pages, ram
}

func TestEveryImageKeepsWhatWasSavedThroughWritesReloadsAndShares(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	must(t, NewBase(dir, testSize))
	pages, ram := load(t, dir)
	shared := map[string][]byte{}
	for round := range 12 {
		// Values repeat, so that pages also change back to what the base holds.
		for range []int{3, 500, 3 * testSize / pageSize}[round%3] {
			pages[random.IntN(testSize/pageSize)*pageSize] = byte(random.IntN(2 + 250*(round%3/2)))
		}
		must(t, Save(t.Context(), dir, ram, nil))
		want := bytes.Clone(pages)
		if round%4 < 2 {
			to := t.TempDir()
			must(t, Share(dir, to))
			shared[to] = want
		}
		again, againRAM := load(t, dir)
		if !bytes.Equal(again, want) {
			t.Fatalf("round %d: the image differs from the memory", round)
		}
		if random.IntN(2) == 0 {
			pages, ram = again, againRAM
		}
	}
	for to, want := range shared {
		if got, _ := load(t, to); !bytes.Equal(got, want) {
			t.Error("a shared image changed")
		}
	}
}

func TestASmallChangeToASharedImageCostsOnlyItsPages(t *testing.T) {
	parent, child := t.TempDir(), t.TempDir()
	must(t, NewBase(parent, testSize))
	pages, ram := load(t, parent)
	copy(pages, bytes.Repeat([]byte{1}, 4<<20))
	must(t, errors.Join(Save(t.Context(), parent, ram, nil), Share(parent, child)))
	pages, ram = load(t, child)
	pages[0] = 2
	must(t, Save(t.Context(), child, ram, []byte("state")))
	if size := Size(child); size > 256<<10 {
		t.Errorf("it takes %d bytes", size)
	}
}

func encode(d Delta) []byte {
	var file bytes.Buffer
	_ = d.writeTo(&file)
	return file.Bytes()
}

func decode(file []byte) (*Delta, error) {
	d, err := parseDelta(file)
	if err != nil {
		return nil, err
	}
	return d, d.Check()
}

func TestADeltaWithAnyByteChangedOrMissingIsUnusable(t *testing.T) {
	file := encode(Delta{State: []byte("state"), memorySize: testSize, runs: []run{{3, 1}}, pages: make([]byte, pageSize)})
	for at := range file {
		changed := bytes.Clone(file)
		changed[at] ^= 0x10
		for _, damaged := range [][]byte{changed, file[:at]} {
			if _, err := decode(damaged); !errors.Is(err, driver.ErrUnusable) {
				t.Fatalf("damage at %d gave %v", at, err)
			}
		}
	}
}

// FuzzDelta also gives any runs a right checksum, to reach the checks behind it.
func FuzzDelta(f *testing.F) {
	f.Add([]byte("state"), uint32(1), uint32(1))
	f.Add(encode(Delta{memorySize: testSize}), uint32(1<<32-1), uint32(2))
	f.Fuzz(func(t *testing.T, input []byte, first, count uint32) {
		made := encode(Delta{State: input, memorySize: testSize, runs: []run{{first, count}}, pages: make([]byte, 2*pageSize)})
		for _, file := range [][]byte{input, made} {
			d, err := decode(file)
			if err != nil {
				continue
			}
			for _, r := range d.runs {
				if r.offset()+int64(r.size()) > d.memorySize || r.size() > len(d.pages) {
					t.Errorf("accepted %+v", r)
				}
			}
		}
	})
}
