package testbed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/rouse-vm/rouse/api"
)

// Footprint is what a process and its descendants hold.
type Footprint struct {
	Processes, Descriptors int
	// Memory is their page tables and their share of each page that they have mapped.
	// Anonymous is the mapped memory that no file backs.
	Memory, Anonymous api.Size
}

// FootprintOf fails if one of the processes ends meanwhile.
func FootprintOf(pid int) (Footprint, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Footprint{}, err
	}
	status, err := process.NewStatus()
	// One that has ended, and waits for its parent, has no memory.
	if err != nil || status.VmSize == 0 {
		return Footprint{}, err
	}
	pages, pagesErr := process.ProcSMapsRollup()
	descriptors, err := process.FileDescriptorsLen()
	sum := Footprint{1, descriptors, api.Size(pages.Pss + status.VmPTE), api.Size(status.RssAnon)}
	err = errors.Join(pagesErr, err)
	for _, child := range Children(pid) {
		f, childErr := FootprintOf(child)
		sum = Footprint{sum.Processes + f.Processes, sum.Descriptors + f.Descriptors, sum.Memory + f.Memory, sum.Anonymous + f.Anonymous}
		err = errors.Join(err, childErr)
	}
	return sum, err
}

// Children lists the children of a process.
func Children(pid int) (found []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			found = append(found, child)
		}
	}
	return found
}
