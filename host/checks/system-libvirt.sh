# The host's own libvirt, which confines QEMU with AppArmor. Its guest may run guests.

inspect() {
    pid=$(pgrep --full '^/usr/bin/qemu-system-x86_64 -name')
    grep '^libvirt-.* (enforce)' "/proc/$pid/attr/apparmor/current"
    plumbline exec solo box -- grep -q '^flags.* svm ' /proc/cpuinfo
}

virsh --connect qemu:///system version
leaves_no_trace life_cycle '--connect qemu:///system --nested-virtualization'
