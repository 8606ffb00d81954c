#!/usr/bin/env bash
# Packs the programs in the given folder, and all else that `make install` copies, into dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$("$1/rouse" --version)
name=rouse-${version##* }-linux-amd64
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
make --silent copy BIN="$1" DESTDIR="$stage" PREFIX="/$name"

# The licences of the modules that are linked in ask to go with them.
CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... |
	{ echo "Go $(go env GOROOT)"; sort -u; } | while read -r module dir; do
	printf '\n==== %s ====\n\n' "$module"
	find "$dir/" -maxdepth 1 -type f -iregex '.*/\(licen[sc]e\|copying\|notice\)[^/]*' -print0 | sort -z | xargs -0r cat
done >"$stage/$name/share/doc/rouse/THIRD-PARTY"

mkdir -p dist
tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=go=rX --mtime="@$(git log -1 --format=%ct)" -c "$name" |
	gzip -n >"dist/$name.tar.gz"
(cd dist && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "dist/$name.tar.gz"
