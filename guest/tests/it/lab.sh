# lab.sh FOLDER NODE=MAC[,MAC]...
# Process 1 of private mount, pid and network namespaces. It runs each node in namespaces of its
# own, on one bridge, and starts it again when it ends. All of it goes when standard input closes.
set -eu

if [ "$1" = --node ]; then
    folder=$2 name=$3 macs=$4 boot=$5
    root=$folder/roots/$name
    nic=0
    for mac in $(echo "$macs" | "$BUSYBOX" tr , ' '); do
        port=$name-$nic-$boot
        "$IP" link add "eth$nic" address "$mac" type veth peer name "$port" netns /proc/1/ns/net
        "$BUSYBOX" nsenter -n/proc/1/ns/net "$IP" link set "$port" master switch up
        nic=$((nic + 1))
    done
    "$BUSYBOX" mount -t proc proc "$root/proc"
    "$BUSYBOX" mount -t sysfs -o ro sysfs "$root/sys"
    "$BUSYBOX" mount --bind "$folder/sockets" "$root/run"
    for device in null zero urandom; do
        : >"$root/dev/$device"
        "$BUSYBOX" mount --bind "/dev/$device" "$root/dev/$device"
    done
    exec "$BUSYBOX" chroot "$root" /agent init "/run/$name"
fi

folder=$1
shift
"$IP" link add switch type bridge
"$IP" link set switch up
"$BUSYBOX" mount -t tmpfs tmpfs "$folder/roots"
for node in "$@"; do
    root=$folder/roots/${node%=*}
    "$BUSYBOX" mkdir -p "$root/bin" "$root/dev" "$root/proc" "$root/run" "$root/sys"
    "$BUSYBOX" cp "$BUSYBOX" "$root/bin/busybox"
    "$BUSYBOX" cp "$folder/agent" "$root/agent"
    (
        boot=0
        while "$UNSHARE" --mount --pid --net --uts --ipc --fork \
            "$BUSYBOX" sh "$0" --node "$folder" "${node%=*}" "${node#*=}" $boot; do
            boot=$((boot + 1))
        done
    ) &
done
read -r _
