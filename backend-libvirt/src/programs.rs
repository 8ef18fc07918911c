//! The programs that this backend needs of the host.

use plumbline_fabric::subprocess::Program;

pub(crate) const LIBVIRTD: Program = Program::new("libvirtd", "libvirt-daemon");
pub(crate) const VIRTLOGD: Program =
    Program::new("virtlogd", "libvirt-daemon-log, or libvirt-daemon before Debian 13");
pub(crate) const QEMU: Program = Program::new("qemu-system-x86_64", "qemu-system-x86");
pub(crate) const QEMU_IMG: Program = Program::new("qemu-img", "qemu-utils");
pub(crate) const MKE2FS: Program = Program::new("mke2fs", "e2fsprogs");
pub(crate) const DEBUGFS: Program = Program::new("debugfs", "e2fsprogs");
pub(crate) const MMDEBSTRAP: Program = Program::new("mmdebstrap", "mmdebstrap");
