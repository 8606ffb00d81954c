package gvisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
)

const savedFile = "memory.json"

// checkpoint is the files that the sentry writes.
var checkpoint = [...]string{keeper.StateFile, keeper.IndexFile, keeper.PagesFile}

// memoryFiles are a whole memory image. Folders share them by hard link, so they are
// replaced and never rewritten.
var memoryFiles = append([]string{savedFile, keeper.AgentFile}, checkpoint[:]...)

// origin is what a guest was booted as and on. It goes wherever its memory goes.
type origin struct {
	Layout      int      `json:"layout"`
	Release     string   `json:"release"`
	CPU         string   `json:"cpu"`
	ImageDigest string   `json:"image_digest"`
	CPUs        int      `json:"cpus"`
	Memory      api.Size `json:"memory"`
	NIC         bool     `json:"nic"`
}

// saved describes a memory image. It is a stored format.
type saved struct {
	origin
	// Clean is whether the channel had ended between frames.
	Clean bool `json:"clean"`
	Seal  seal `json:"seal"`
	// Lost is why the image must not be loaded, whatever its folder's mark says.
	Lost string `json:"lost,omitempty"`
}

// seal finds a damaged checkpoint before the sentry does, which may be after its guest has
// run. The pages load lazily, so only their length is checked.
type seal struct {
	State uint32 `json:"state"`
	Index uint32 `json:"index"`
	Pages int64  `json:"pages"`
}

func sealOf(f driver.Folder) (seal, error) {
	state, stateErr := checksum(f.Path(keeper.StateFile))
	index, indexErr := checksum(f.Path(keeper.IndexFile))
	pages, err := os.Stat(f.Path(keeper.PagesFile))
	if err := errors.Join(stateErr, indexErr, err); err != nil {
		return seal{}, err
	}
	return seal{state, index, pages.Size()}, nil
}

func checksum(path string) (uint32, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, file)
	return sum.Sum32(), err
}

// describe completes a memory image that has its checkpoint.
func describe(f driver.Folder, o origin, clean bool) error {
	seal, err := sealOf(f)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(saved{origin: o, Clean: clean, Seal: seal})
	return errors.Join(os.RemoveAll(f.Path(savedFile)), os.WriteFile(f.Path(savedFile), text, 0o400))
}

// condemn durably ends the use of an image whose guest may have run, and so have changed its disk.
func condemn(f driver.Folder, cause error) error {
	text, _ := json.Marshal(saved{Lost: cause.Error()})
	// Even on a full disk, the old description goes.
	return errors.Join(os.Remove(f.Path(savedFile)), durable.SyncDir(f.Dir), os.WriteFile(f.Path(savedFile), text, 0o400))
}

// inspect reads the description of a memory image that is to become the wanted guest.
func inspect(f driver.Folder, want origin) (s saved, err error) {
	text, readErr := os.ReadFile(f.Path(savedFile))
	seal, sealErr := sealOf(f)
	_, agentErr := os.Stat(f.Path(keeper.AgentFile))
	var fault string
	switch err := errors.Join(readErr, sealErr, agentErr); {
	case errors.Is(err, fs.ErrNotExist):
		fault = "a file of it is missing"
	case err != nil:
		return s, err
	case json.Unmarshal(text, &s) != nil || s.Seal != seal:
		fault = cmp.Or(s.Lost, "it is truncated or damaged")
	case s.Layout != want.Layout:
		fault = fmt.Sprintf("it is of layout %d, and this build has %d", s.Layout, want.Layout)
	case s.Release != want.Release:
		fault = fmt.Sprintf("it was saved by runsc %s, and this is %s", s.Release, want.Release)
	case s.CPU != want.CPU:
		fault = "it was saved on a CPU with other features"
	case s.origin != want:
		fault = "it is of another image, network mode or size"
	default:
		return s, nil
	}
	return s, fmt.Errorf("%w: %s", driver.ErrUnusable, fault)
}

// ShareMemory implements driver.Runtime.
func (*Runtime) ShareMemory(from, to driver.Folder) error {
	return eachMemoryFile(func(name string) error { return os.Link(from.Path(name), to.Path(name)) })
}

// SyncMemory implements driver.Runtime.
func (*Runtime) SyncMemory(f driver.Folder) error {
	return errors.Join(eachMemoryFile(func(name string) error { return durable.SyncDir(f.Path(name)) }), durable.SyncDir(f.Dir))
}

// DeleteMemory implements driver.Runtime.
func (*Runtime) DeleteMemory(f driver.Folder) error {
	return eachMemoryFile(func(name string) error { return os.RemoveAll(f.Path(name)) })
}

// MemorySize leaves out the agent, which all share.
func (*Runtime) MemorySize(f driver.Folder) (size api.Size) {
	for _, name := range checkpoint {
		if info, err := os.Stat(f.Path(name)); err == nil {
			size += api.Size(sparse.Used(info))
		}
	}
	return size
}

func eachMemoryFile(do func(name string) error) (err error) {
	for _, name := range memoryFiles {
		err = errors.Join(err, do(name))
	}
	return err
}
