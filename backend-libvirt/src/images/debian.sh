# Runs inside the new root, once its packages are installed.

# NoCloud alone, so that no guest looks for a metadata service.
echo 'datasource_list: [NoCloud, None]' >/etc/cloud/cloud.cfg.d/99-nocloud.cfg
echo 'system_info: {network: {renderers: [netplan]}}' >/etc/cloud/cloud.cfg.d/99-netplan.cfg
echo 'LABEL=root / ext4 defaults 0 0' >/etc/fstab

systemctl enable systemd-networkd

# Nothing of the build host remains, and each instance makes its own identity.
echo debian >/etc/hostname
printf '127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n' >/etc/hosts
# systemd-resolved makes this a link, to a file that exists only once it runs.
[ -L /etc/resolv.conf ] || : >/etc/resolv.conf
: >/etc/machine-id
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /etc/dpkg/dpkg.cfg.d/99mmdebstrap

mkdir -p /boot/grub
cat >/boot/grub/grub.cfg <<GRUB
linux /vmlinuz root=LABEL=root rw console=ttyS0 quiet cryptomgr.notests
initrd /initrd.img
boot
GRUB
echo 'search --no-floppy --label --set=root root
set prefix=($root)/boot/grub' >/boot/grub/early.cfg
modules='part_msdos ext2 search linux normal boot'
grub-mkimage -O i386-pc -c /boot/grub/early.cfg -p /boot/grub -o /boot/grub/core.img biosdisk $modules
grub-mkimage -O x86_64-efi -c /boot/grub/early.cfg -p /boot/grub -o /boot/grub/bootx64.efi $modules
