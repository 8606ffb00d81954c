#!/usr/bin/env bash
# Lets an ordinary user run gVisor sandboxes. Root runs it once: setup-gvisor.sh USER
# It installs two packages, and gives the user subordinate IDs, /dev/fuse and cgroups.
# Nothing of Rouse's then runs as root.
set -euo pipefail

if [ $# != 1 ] || [ "$(id -u)" != 0 ]; then
	echo "usage, as root: $0 USER" >&2
	exit 2
fi
name=$(id -nu -- "$1")
uid=$(id -u -- "$1")
gid=$(id -g -- "$1")
cgroups=/sys/fs/cgroup
# What does not outlast a boot is made again from this file, on hosts with systemd.
again=/etc/tmpfiles.d/rouse-$uid.conf
mkdir -p "${again%/*}"

"$(dirname "$0")/setup.sh" --packages newuidmap=uidmap fuse2fs=fuse2fs e2fsck=e2fsprogs

# add_ids uid|gid gives the user 65,536 above all that are taken, unless it has as many.
add_ids() {
	local first
	touch "/etc/sub$1"
	first=$(awk -F: -v name="$name" -v uid="$uid" '
		($1 == name || $1 == uid) && $3 >= 65536 { has = 1 }
		$2 + $3 > top { top = $2 + $3 }
		END { if (!has) printf "%.0f", (top < 100000 ? 100000 : top) }' "/etc/sub$1")
	[ -z "$first" ] || usermod "--add-sub$1s" "$first-$((first + 65535))" "$name"
}
add_ids uid
add_ids gid

chmod 666 /dev/fuse
echo 'z /dev/fuse 0666 - - -' >"$again"

run='roused --runtime gvisor'
if [ ! -e $cgroups/cgroup.controllers ]; then
	for controller in cpu cpuacct memory pids; do
		install -d -o "$uid" -g "$gid" "$cgroups/$controller/rouse-$uid"
		echo "d $cgroups/$controller/rouse-$uid 0755 $uid $gid -" >>"$again"
	done
elif [ -d /run/systemd/system ]; then
	mkdir -p "/etc/systemd/system/user@$uid.service.d"
	printf '[Service]\nDelegate=cpu memory pids\n' >"/etc/systemd/system/user@$uid.service.d/rouse.conf"
	systemctl daemon-reload
	run="systemd-run --user --scope -p Delegate=yes $run"
else
	group=$cgroups/rouse-$uid
	echo '+cpu +memory +pids' >$cgroups/cgroup.subtree_control
	mkdir -p "$group/roused"
	chown "$uid:$gid" "$group"{,/cgroup.procs,/cgroup.subtree_control,/roused}
	run="$run, from a process whose ID root has written to $group/roused/cgroup.procs"
fi
echo "setup: $name can now run $run"
