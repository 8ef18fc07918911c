#!/bin/sh
# stand-in.sh [--online] COMMAND...: runs a test on a stand-in for a host with systemd, and fails if it changes that host.
#
# The stand-in's mounts are shared with each other, but not with the real host's, and huge pages are mounted.
# It has a network of its own with nothing but loopback, unless the test must reach a package mirror.
set -eu
PATH=$PATH:/usr/sbin:/sbin

case $1 in
    --inside) shift ;;
    --online) shift && exec unshare --mount --uts "$0" --inside "$@" ;;
    *) exec unshare --mount --uts --net sh -c 'ip link set lo up && exec "$0" --inside "$@"' "$0" "$@" ;;
esac

if ! mountpoint --quiet /dev/hugepages; then
    # A copy of /dev, so that the real one gains no folder.
    copy=$(mktemp -d)
    mount -t tmpfs -o mode=755 tmpfs "$copy"
    cp --archive --one-file-system /dev/. "$copy"
    for folder in pts shm; do mount --rbind "/dev/$folder" "$copy/$folder"; done
    mount --move "$copy" /dev
    rmdir "$copy"
    mount --mkdir -t hugetlbfs hugetlbfs /dev/hugepages
fi
mount --make-rshared /

describe=$(dirname "$0")/describe.sh
before=$("$describe")
STAND_IN_HOST=$describe "$@"
after=$("$describe")
if [ "$before" != "$after" ]; then
    echo "The test changed its host:" >&2
    printf '%s\n' "$before" | diff /dev/stdin /dev/fd/3 3<<AFTER >&2
$after
AFTER
    exit 1
fi
