package driver

import (
	"crypto/sha256"
	"fmt"

	"github.com/prometheus/procfs"
)

// CPUFeatures names the features of the host's CPU. A guest that uses them directly can
// go on only where they are the same.
func CPUFeatures() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, cpus[0].VendorID, cpus[0].Flags))), nil
}
