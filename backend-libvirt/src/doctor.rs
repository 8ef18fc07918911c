//! What this host has and lacks for running ranges. Looking needs no root and starts no guest.

use crate::acceleration;
use crate::config::Acceleration;
use crate::domain::Hypervisor;
use crate::error::{Error, Result, chain};
use crate::firmware::Uefi;
use crate::host::Host;
use crate::preflight::{free_disk_mib, free_memory_mib};
use crate::programs::{self, LIBVIRTD, MKE2FS, MMDEBSTRAP, Program, QEMU, QEMU_IMG, VIRTLOGD};

/// One thing that the backend needs or can use.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at.
    pub subject: String,
    /// How it stands.
    pub health: Health,
    /// What was found.
    pub detail: String,
    /// What to do, unless all is well or the detail says so.
    pub remedy: Option<String>,
}

/// How one thing stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// It is there.
    Good,
    /// Ranges run without it, but more slowly or with a feature less.
    Limited,
    /// Ranges do not run without it.
    Missing,
}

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
    findings.extend(network(host.config.egress).map(|found| needed("network", found)));
    findings.extend([
        kvm(host),
        useful("UEFI images", Uefi::find().map(|uefi| uefi.code.display().to_string())),
        useful("image build", path(MMDEBSTRAP)),
        useful("free RAM", free_memory_mib().map(|mib| format!("{mib} MiB"))),
        useful("free disk", free_disk_mib(&host.state).map(|mib| format!("{mib} MiB"))),
    ]);
    findings
}

fn network(egress: bool) -> impl Iterator<Item = Result<String>> {
    let mut missing = plumbline_fabric::missing_prerequisites(egress);
    missing.retain(|fault| !matches!(fault, plumbline_fabric::Error::NotRoot));
    let complete = missing.is_empty().then(|| Ok("tools and kernel features".to_owned()));
    missing.into_iter().map(|fault| Err(fault.into())).chain(complete)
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

fn finding(subject: &str, otherwise: Health, found: Result<String>) -> Finding {
    let (health, detail, remedy) = match found {
        Ok(detail) => (Health::Good, detail, None),
        Err(Error::Refused { problem, remedy }) => (otherwise, problem, Some(remedy)),
        Err(error) => (otherwise, chain(&error), None),
    };
    Finding { subject: subject.to_owned(), health, detail, remedy }
}
