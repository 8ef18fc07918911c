//! Runs a range's nodes as QEMU guests through libvirt.
