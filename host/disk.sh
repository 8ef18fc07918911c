#!/bin/sh
# disk.sh DEPENDS: makes `disk.raw`, `vmlinuz` and `initrd` of a stock Debian 13 in this folder.
#
# It has what the package depends on, but not the package. Nothing is masked or set up for plumbline.
set -eu
export DEPENDS="$1"

system=linux-image-amd64,initramfs-tools,zstd,systemd-sysv,udev,dbus,libpam-systemd,apparmor,sudo,procps
neighbours=libvirt-daemon-system,podman,crun,docker.io,docker-cli,curl,jq

cat >customize.sh <<'INSIDE'
apt-get satisfy --yes "$DEPENDS"

echo stock >/etc/hostname
echo '127.0.0.1 localhost stock' >/etc/hosts
echo 'nameserver 203.0.113.80' >/etc/resolv.conf
: >/etc/machine-id

useradd --create-home --shell /bin/bash teacher
echo 'teacher ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/teacher

# Docker loads br_netfilter, which would hide that plumbline needs it. Its own check starts it.
systemctl disable docker.service docker.socket containerd.service

cat >/etc/systemd/system/checks.service <<'UNIT'
[Unit]
After=multi-user.target

[Service]
Type=oneshot
ExecStartPre=mount -o ro /dev/vdb /mnt
ExecStart=bash /mnt/run.sh
ExecStopPost=systemctl poweroff --force --force
StandardOutput=file:/dev/ttyS1
UNIT
systemctl add-wants graphical.target checks.service
INSIDE

# A small initramfs is quicker to make and to unpack.
cat >essential.sh <<'INSIDE'
mkdir -p /etc/initramfs-tools/conf.d /usr/share/initramfs-tools/modules.d
printf 'MODULES=list\nCOMPRESSLEVEL=1\n' >/etc/initramfs-tools/conf.d/small
printf 'virtio_pci\nvirtio_blk\next4\n' >/usr/share/initramfs-tools/modules.d/root
INSIDE

rm -rf --one-file-system root
mmdebstrap --mode=root --variant=apt --architectures=amd64 --include="$system,$neighbours" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
    --essential-hook='chroot "$1" sh -eu <essential.sh' \
    --customize-hook='chroot "$1" sh -eu <customize.sh' \
    trixie root

cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
mke2fs -q -F -t ext4 -d root disk.part 12G
rm -rf --one-file-system root
chmod a+r vmlinuz initrd
mv disk.part disk.raw
