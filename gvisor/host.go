package gvisor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/assets"
)

// oldestRelease is the date of the release that `make gvisor` builds.
const oldestRelease = "20261203"

var releasePattern = regexp.MustCompile(`^runsc version (release-(\d{8})\.\S+)`)

// host is what the runtime takes from the host.
type host struct {
	runsc   string // its real path
	release string
	cgroups cgroup.Group
	user    *keeper.User // nil for root
}

// Check says what this host lacks for gVisor, if anything. It runs no guest.
func Check(ctx context.Context) error {
	_, err := findHost(ctx, "")
	return err
}

func findHost(ctx context.Context, runsc string) (n host, err error) {
	var missing []string
	if n.runsc, n.release, err = findRunsc(ctx, runsc); err != nil {
		missing = append(missing, fmt.Sprintf("runsc release-%s or later, which `rouse setup --gvisor` builds (%v)", oldestRelease, err))
	}
	devices := []string{keeper.FUSE, keeper.LoopControl}
	var rights []string
	if os.Geteuid() != 0 {
		devices = devices[:1]
		n.user, rights = findUser()
	}
	if err := cgroup.Check(); err != nil {
		rights = append(rights, err.Error())
	}
	for _, device := range devices {
		if err := unix.Access(device, unix.R_OK|unix.W_OK); err != nil {
			rights = append(rights, fmt.Sprintf("%s, for sandboxes' disks (%v)", device, err))
		}
	}
	if missing = append(missing, rights...); len(missing) == 0 {
		// Only a host that will run gVisor has its cgroup rearranged.
		if n.cgroups, err = cgroup.Find(); err == nil {
			return n, nil
		}
		missing = append(missing, err.Error())
	}
	advice := ""
	if n.user != nil && len(rights) > 0 {
		advice = fmt.Sprintf(". Root sets a user up with `rouse setup --gvisor-user %d`", os.Geteuid())
	}
	return n, fmt.Errorf("it needs %s%s", strings.Join(missing, "; and "), advice)
}

func findRunsc(ctx context.Context, named string) (path, release string, err error) {
	if _, err := os.Stat(assets.Runsc()); err == nil {
		named = cmp.Or(named, assets.Runsc())
	}
	if path, err = exec.LookPath(cmp.Or(named, "runsc")); err != nil {
		return "", "", err
	}
	if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", "", fmt.Errorf("%s: %w", path, err)
	}
	match := releasePattern.FindStringSubmatch(string(output))
	if match == nil || match[2] < oldestRelease {
		line, _, _ := strings.Cut(string(output), "\n")
		return "", "", fmt.Errorf("%s is %.80q", path, line)
	}
	return path, match[1], nil
}
