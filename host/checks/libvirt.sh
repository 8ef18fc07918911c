# The embedded libvirt, under KVM. A guest cannot run guests of its own.

inspect() {
    plumbline exec solo box -- sh -c 'dmesg; cat /proc/cpuinfo' >/tmp/inside
    grep 'Hypervisor detected: KVM' /tmp/inside
    if grep '^flags.* svm ' /tmp/inside; then false; fi
}

leaves_no_trace life_cycle ''
