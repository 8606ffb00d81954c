#!/usr/bin/env bash
# Runs $tests as nobody, after the set-up script. That sees an /etc, a /dev/fuse and cgroups
# that stand in for the host's, in a mount namespace. See asNobody for the variables.
set -euo pipefail
groups=$(printf "%s/$group\n" "$cpu" "$cpuacct" "$memory" "$pids" | sort -u)

if [ "${1:-}" != inside ]; then
	mkdir $groups
	trap 'find $groups -depth -type d -delete' EXIT
	unshare --mount "$0" inside "$@"
	exit
fi
shift

chmod 755 "$dir"
mkdir -p "$dir"/{own,home/tmp,bin,cache}
mount -t tmpfs own "$dir/own"
mkdir "$dir"/own/{etc,work,cgroup}
mount -t overlay etc -o "lowerdir=/etc,upperdir=$dir/own/etc,workdir=$dir/own/work" /etc
mount -t tmpfs run /run
mknod -m 600 "$dir/own/fuse" c 10 229
mount --bind "$dir/own/fuse" /dev/fuse
mount --bind "$cache" "$dir/cache"
cp "$tests" "$dir/bin/tests"
cp "$agent" "$dir/bin"
chmod a+rx "$dir"/bin/*
chown -R nobody "$dir/home"

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
	mount --bind "$groups" /sys/fs/cgroup
	../scripts/setup-gvisor.sh nobody
	echo $$ >/sys/fs/cgroup/rouse-65534/roused/cgroup.procs
	umount /sys/fs/cgroup
else
	for controller in cpu cpuacct memory pids; do
		mkdir "$dir/own/cgroup/$controller"
		mount --bind "${!controller}/$group" "$dir/own/cgroup/$controller"
	done
	mount --rbind "$dir/own/cgroup" /sys/fs/cgroup
	../scripts/setup-gvisor.sh nobody
fi

cd "$dir/home"
export HOME=$PWD TMPDIR=$PWD/tmp ROUSE_BIN=$dir/bin ROUSE_CACHE=$dir/cache ROUSE_REQUIRE_DEPS=1 ROUSE_TEST_SET_UP=1
exec setpriv --reuid 65534 --regid 65534 --clear-groups "$dir/bin/tests" "$@"
