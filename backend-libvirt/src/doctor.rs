//! What this host has and lacks for running ranges. Looking needs no root.

use plumbline_node::doctor::{Finding, Health, finding, installed, network, room};

use crate::config::Acceleration;
use crate::domain::Hypervisor;
use crate::error::Error;
use crate::firmware::Uefi;
use crate::host::Host;
use crate::programs::{self, LIBVIRTD, MKE2FS, MMDEBSTRAP, Program, QEMU, QEMU_IMG, VIRTLOGD};

const OLDEST_LIBVIRT: &str = "9.0";
const OLDEST_QEMU: &str = "7.2";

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
        None => findings.extend([LIBVIRTD, VIRTLOGD].map(|it| installed(it, OLDEST_LIBVIRT))),
    }
    findings.extend([QEMU, QEMU_IMG].map(|it| installed(it, OLDEST_QEMU)));
    findings.extend([
        needed(MKE2FS.name, path(MKE2FS)),
        needed("kernel", host.kernel().and_then(|kernel| kernel.describe())),
        needed("busybox", host.busybox().map(|_| "static".to_owned())),
    ]);
    findings.extend(network(host.config.egress));
    findings.extend([
        kvm(host),
        useful("UEFI images", Uefi::find().map(|uefi| uefi.code.path.display().to_string())),
        useful("image build", path(MMDEBSTRAP)),
    ]);
    findings.extend(room(&host.state));
    findings
}

fn kvm(host: &Host) -> Finding {
    let remedy = "turn on virtualization in the firmware, or nested virtualization if this host \
                  is itself a virtual machine";
    let setting = host.config.acceleration;
    let found = match setting {
        Acceleration::Emulation => Ok("off by the settings".to_owned()),
        _ => host.emulation().and_then(|reason| match reason {
            Some(reason) => Err(Error::refused(format!("guests are emulated: {reason}"), remedy)),
            None => Ok("guests use it".to_owned()),
        }),
    };
    let otherwise = if setting == Acceleration::Kvm { Health::Missing } else { Health::Limited };
    finding("KVM", otherwise, found)
}
