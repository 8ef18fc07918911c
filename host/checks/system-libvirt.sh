# The host's own libvirt, which confines QEMU with AppArmor. Its guest may run guests.

inspect() {
    pid=$(pgrep --full '^/usr/bin/qemu-system-x86_64 -name')
    grep '^libvirt-.* (enforce)' "/proc/$pid/attr/apparmor/current"
    plumbline exec solo box -- grep -q '^flags.* svm ' /proc/cpuinfo
}

virsh --connect qemu:///system version
for folder in /var/lib/plumbline /var/lib/libvirt/qemu; do
    if as_teacher "sudo plumbline --connect qemu:///system apply $here/solo.sdl.yaml" 2>&1 | tee /tmp/printed; then false; fi
    grep -q "chmod o+x $folder\`" /tmp/printed
    as_teacher "sudo chmod o+x $folder"
done
leaves_no_trace life_cycle '--connect qemu:///system --nested-virtualization'
