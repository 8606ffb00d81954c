#!/usr/bin/env bash
# Runs roused with the given flags, and shows a sandbox waking on a request.
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
bin=${ROUSE_BIN:-$(dirname "$scripts")/bin}
PATH=$bin:$PATH
unset ROUSE_API ROUSE_TOKEN

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

visit() {
	printf '\n$ curl -i %s\n' "$1"
	curl --silent --show-error --include --noproxy '*' "$1" | grep -iE '^(HTTP/|Rouse-Wake|Server-Timing|Hello|\{)'
}

demo() {
	for _ in {1..600}; do
		sleep 0.2
		kill -0 $$ 2>/dev/null || return 0 # roused has said why it stopped
		# Once it holds its record it is the newest server, which is the one that rouse calls.
		[[ $(readlink /proc/$$/fd/* || true) = */rouse/servers/*.json* ]] && break
	done
	if ! rouse get hello >/dev/null 2>&1; then
		printf '\n$ rouse new --name hello --port 8080:public --idle-ttl 30s -- sh -c ...\n'
		rouse new --name hello --memory 128MiB --port 8080:public --idle-ttl 30s --wait-port 8080 -- sh -c "$(<"$scripts/hello.sh")"
	fi
	local url
	url=$(rouse url hello 8080)
	visit "$url"
	show rouse park hello
	visit "$url"
	printf '\nhello parks after 30 s without a request, and %s wakes it.\n' "$url"
	printf 'The CLI is %s. Ctrl-C parks every sandbox and stops.\n' "$bin/rouse"
}

(demo &)
exec roused --runtime microvm "$@"
