//! What this host has and lacks for running ranges. Looking needs no root and starts no guest.

use plumbline_node::doctor::{Finding, Health, finding, network, room};

use crate::acceleration;
use crate::config::Acceleration;
use crate::domain::Hypervisor;
use crate::error::Error;
use crate::firmware::Uefi;
use crate::host::Host;
use crate::programs::{self, LIBVIRTD, MKE2FS, MMDEBSTRAP, Program, QEMU, QEMU_IMG, VIRTLOGD};

pub(crate) fn examine(host: &Host) -> Vec<Finding> {
    let needed = |subject: &str, found| finding(subject, Health::Missing, found);
    let useful = |subject: &str, found| finding(subject, Health::Limited, found);
    let path = |program: Program| program.find().map(|path| path.display().to_string());
    let root = programs::require_root("the libvirt backend").map(|()| "root".to_owned());
    let mut findings = vec![needed("privilege", root)];
    match &host.system {
        Some(system) => {
            let answers = Hypervisor::open(&system.uri).map(|_| system.uri.clone());
            findings.push(needed("system libvirt", answers));
        }
        None => findings.extend([LIBVIRTD, VIRTLOGD].map(|it| needed(it.name, path(it)))),
    }
    findings.extend([QEMU, QEMU_IMG, MKE2FS].map(|it| needed(it.name, path(it))));
    findings.extend([
        needed("kernel", host.kernel().and_then(|kernel| kernel.describe())),
        needed("busybox", host.busybox().map(|_| "static".to_owned())),
    ]);
    findings.extend(network(host.config.egress));
    findings.extend([
        kvm(host),
        useful("UEFI images", Uefi::find().map(|uefi| uefi.code.display().to_string())),
        useful("image build", path(MMDEBSTRAP)),
    ]);
    findings.extend(room(&host.state));
    findings
}

fn kvm(host: &Host) -> Finding {
    let remedy = "turn on virtualization in the firmware, or nested virtualization if this host \
                  is itself a virtual machine";
    let (setting, obstacle) = (host.config.acceleration, acceleration::obstacle());
    let found = match obstacle {
        _ if setting == Acceleration::Emulation => Ok("off by the settings".to_owned()),
        Some(reason) => Err(Error::refused(format!("guests are emulated: {reason}"), remedy)),
        None => Ok("offered; a trial boot decides at the first apply".to_owned()),
    };
    let otherwise = if setting == Acceleration::Kvm { Health::Missing } else { Health::Limited };
    finding("KVM", otherwise, found)
}
