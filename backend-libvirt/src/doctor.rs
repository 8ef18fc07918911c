//! What this host has and lacks for running ranges. Looking needs no root.

use plumbline_fabric::subprocess::Program;
use plumbline_node::Error;
use plumbline_node::doctor::{Finding, Health, finding, installed};

use crate::config::Acceleration;
use crate::domain::Hypervisor;
use crate::firmware::Uefi;
use crate::installation::Installation;
use crate::programs::{LIBVIRTD, MKE2FS, MMDEBSTRAP, QEMU, QEMU_IMG, VIRTLOGD};

const OLDEST_LIBVIRT: &str = "9.0";
const OLDEST_QEMU: &str = "7.2";

pub(crate) fn examine(installation: &Installation) -> Vec<Finding> {
    let needed = |subject: &str, found| finding(subject, Health::Missing, found);
    let useful = |subject: &str, found| finding(subject, Health::Limited, found);
    let path = |program: Program| Ok(program.real_path()?.display().to_string());
    let mut findings = Vec::new();
    match &installation.system {
        Some(system) => {
            let answers = Hypervisor::open(&system.uri).map(|_| system.uri.clone());
            findings.push(needed("system libvirt", answers));
        }
        None => findings.extend([LIBVIRTD, VIRTLOGD].map(|it| installed(it, OLDEST_LIBVIRT))),
    }
    findings.extend([QEMU, QEMU_IMG].map(|it| installed(it, OLDEST_QEMU)));
    findings.extend([
        needed(MKE2FS.name, path(MKE2FS)),
        needed("kernel", installation.kernel().and_then(|kernel| kernel.describe())),
        needed("busybox", installation.busybox().map(|_| "static".to_owned())),
        kvm(installation),
        useful("UEFI images", Uefi::find().map(|uefi| uefi.code.path.display().to_string())),
        useful("image build", path(MMDEBSTRAP)),
    ]);
    findings
}

fn kvm(installation: &Installation) -> Finding {
    let remedy = "turn on virtualization in the firmware, or nested virtualization if this host \
                  is itself a virtual machine";
    let setting = installation.config.acceleration;
    let found = match setting {
        Acceleration::Emulation => Ok("off by the settings".to_owned()),
        _ => installation.emulation().and_then(|reason| match reason {
            Some(reason) => Err(Error::refused(format!("guests are emulated: {reason}"), remedy)),
            None => Ok("guests use it".to_owned()),
        }),
    };
    let otherwise = if setting == Acceleration::Kvm { Health::Missing } else { Health::Limited };
    finding("KVM", otherwise, found)
}
