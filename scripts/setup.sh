#!/usr/bin/env bash
# Installs what Rouse needs and does not find: Debian packages for the system,
# and a kernel and BusyBox for the guests, unpacked into the user's cache.
# Arguments name more packages to install, as PROGRAM=PACKAGE or /FILE=PACKAGE.
# `setup.sh --packages ...` installs only those.
# `setup.sh --nginx` unpacks nginx into the cache: installed, it would serve port 80.
# `setup.sh --nginx-stream` unpacks another, with the stream module.
# `setup.sh --promtool` unpacks Prometheus, which would also start if it were installed.
set -euo pipefail

cache=${ROUSE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rouse}
PATH=$PATH:/usr/sbin:/sbin

install_packages() {
	local need missing=() sudo=()
	for need in "$@"; do
		[[ $need = /* && -e ${need%%=*} ]] || command -v "${need%%=*}" >/dev/null || missing+=("${need#*=}")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	if ! command -v apt-get >/dev/null; then
		echo "setup: this is not Debian; install the equivalent of: ${missing[*]}" >&2
		exit 1
	fi
	if [ "$(id -u)" = 0 ]; then
		echo "setup: installing ${missing[*]}"
	elif command -v sudo >/dev/null; then
		echo "setup: using sudo to install ${missing[*]}. Nothing else needs root."
		sudo=(sudo)
	else
		echo "setup: there is no sudo; run this as root, then try again: apt-get install ${missing[*]}" >&2
		exit 1
	fi
	"${sudo[@]}" apt-get -qq update
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
}

# The package lists are private, so that this needs no root and is never stale.
begin_downloads() {
	mkdir -p "$cache"
	work=$(mktemp -d "$cache/setup-XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	mkdir -p lists/partial
	apt=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
	apt-get "${apt[@]}" -qq update
}

fetch_guest_files() {
	[ ! -d "$cache/kernel" ] || [ ! -f "$cache/busybox" ] || return 0
	if ! command -v apt-get >/dev/null; then
		echo "setup: this is not Debian; unpack its linux-image-*-cloud-amd64 package as $cache/kernel, and copy a static BusyBox to $cache/busybox" >&2
		exit 1
	fi
	begin_downloads
	if [ ! -d "$cache/kernel" ]; then
		local kernel
		kernel=$(LC_ALL=C apt-cache "${apt[@]}" depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2}') || true
		if [ -z "$kernel" ]; then
			echo "setup: apt's sources have no linux-image-cloud-amd64; unpack Debian's as $cache/kernel" >&2
			exit 1
		fi
		echo "setup: unpacking $kernel into $cache. It is for the guests, and is not installed."
		apt-get "${apt[@]}" -qq download "$kernel"
		dpkg-deb -x linux-image-*.deb kernel
		mv -T kernel "$cache/kernel"
	fi
	if [ ! -f "$cache/busybox" ]; then
		echo "setup: unpacking busybox-static into $cache"
		apt-get "${apt[@]}" -qq download busybox-static
		dpkg-deb -x busybox-static*.deb busybox
		mv "$(find busybox -type f -path '*/bin/busybox')" "$cache/busybox"
	fi
}

# unpack FOLDER PACKAGE...
unpack() {
	local folder=$1 deb
	shift
	[ ! -d "$cache/$folder" ] || return 0
	echo "setup: unpacking $* into $cache"
	begin_downloads
	apt-get "${apt[@]}" -qq download "$@"
	for deb in *.deb; do dpkg-deb -x "$deb" "$folder"; done
	mv -T "$folder" "$cache/$folder"
}

case ${1:-} in
--packages)
	install_packages "${@:2}"
	exit
	;;
--nginx)
	command -v nginx >/dev/null || unpack nginx nginx
	exit
	;;
--promtool)
	command -v promtool >/dev/null || unpack prometheus prometheus
	exit
	;;
--nginx-stream)
	# A module loads only into the nginx that it was built with.
	unpack nginx-stream nginx libnginx-mod-stream
	exit
	;;
esac
install_packages qemu-system-x86_64=qemu-system-x86 redis-server=redis-server mkfs.ext4=e2fsprogs "$@"
fetch_guest_files
