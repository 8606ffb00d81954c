package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// source is where the host gets its own release from.
type source struct {
	release, mirror string
	// proxies are apt's, as the environment variables that debootstrap reads.
	proxies []string
}

// askApt prints the host's release, apt's proxies, and then each of its sources.
const askApt = `set -e
. /etc/os-release
[ "$ID" = debian ] || { echo "this is $ID, not Debian" >&2; exit 1; }
echo "$VERSION_CODENAME"
eval "$(apt-config shell http_proxy Acquire::http::Proxy https_proxy Acquire::https::Proxy)"
echo ${http_proxy:+"http_proxy=$http_proxy"} ${https_proxy:+"https_proxy=$https_proxy"}
apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' 'Identifier: Packages' 'Component: main'
`

func aptSource(ctx context.Context) (source, error) {
	out, err := exec.CommandContext(ctx, "sh", "-c", askApt).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, failure.Stderr)
	}
	if err != nil {
		return source{}, fmt.Errorf("ask apt for its mirror: %w", err)
	}
	return parseSource(string(out))
}

func parseSource(answer string) (source, error) {
	release, rest, _ := strings.Cut(answer, "\n")
	proxies, targets, _ := strings.Cut(rest, "\n")
	for target := range strings.Lines(targets) {
		if uri, ok := strings.CutPrefix(strings.TrimSpace(target), release+" "); ok {
			mirror, err := firstMirror(uri)
			return source{release, mirror, strings.Fields(proxies)}, err
		}
	}
	return source{}, fmt.Errorf("apt has no source for %q, component main", release)
}

// firstMirror looks inside a list of mirrors, which Debian's cloud images use.
func firstMirror(uri string) (string, error) {
	path, ok := strings.CutPrefix(uri, "mirror+file:")
	if !ok {
		return uri, nil
	}
	list, err := os.ReadFile(strings.TrimSuffix(path, "/"))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(list)) {
		if fields := strings.Fields(line); len(fields) > 0 && !strings.HasPrefix(fields[0], "#") {
			return fields[0], nil
		}
	}
	return "", fmt.Errorf("%s lists no mirror", path)
}
