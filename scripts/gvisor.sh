#!/usr/bin/env bash
# Builds the pinned runsc and the helpers that it runs, into the user's cache.
set -euo pipefail

version=v0.0.0-20261203234649-79e94b173005
cache=${ROUSE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rouse}
# A release is named by its date, which is what roused checks.
label=release-${version:7:8}.0-${version##*-}
if [[ -x $cache/gvisor/runsc && $("$cache/gvisor/runsc" --version) == *"$label"* ]]; then
	exit 0
fi

echo "gvisor: building runsc $label into $cache/gvisor. It takes a minute or two."
mkdir -p "$cache"
work=$(mktemp -d "$cache/gvisor-XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p gvisor/gvisor-bin

# gVisor needs a newer Go than Rouse does, and go fetches it.
export GOTOOLCHAIN=go1.27.3 CGO_ENABLED=0 GOFLAGS=
GOBIN=$work/gvisor go install -ldflags="-s -w -X gvisor.dev/gvisor/runsc/version.version=$label" \
	"gvisor.dev/gvisor/runsc@$version" "gvisor.dev/gvisor/runsc/cmd/sentry@$version"
mv gvisor/sentry gvisor/gvisor-bin/gvisor_sentry

source=$(go list -m -f '{{.Dir}}' "gvisor.dev/gvisor@$version")/runsc
for helper in prewarmer=gvisor-sentry-prewarmer fdparking=runsc-fd-parking procumounter=gvisor-proc-umounter; do
	gcc -O2 -static -nostdlib -ffreestanding -fno-stack-protector -fno-pie -no-pie \
		-o "gvisor/gvisor-bin/${helper#*=}" "$source/${helper%=*}/${helper%=*}.c"
done

# Sandboxes run these as another user.
chmod -R a+rX gvisor
[ ! -e "$cache/gvisor" ] || mv "$cache/gvisor" old
mv gvisor "$cache/gvisor"
