//! What each mode claims: only what the backend does, at the strength at which it observes it.

use plumbline_contracts::envelope::{Bounds, Configuration, Disclosure, Transformation};
use plumbline_contracts::{Concern, ContractError, Envelope, Strength};
use plumbline_node::envelope::{operating_systems, with_an_agent};

use crate::config::{Config, Mode};

pub(crate) const SUBSTRATE: &str = "virtual-machine";
/// Raised when the appliance changes in a way that a scenario could notice.
const APPLIANCE: &str = "appliance-1";

pub(crate) fn seal(config: &Config) -> Result<Envelope, ContractError> {
    let id = format!("libvirt-backend.{}.v1", config.mode);
    Envelope::seal(&id, configuration(config), disclosures(config.mode))?
        .describing_only(config.describe_only.iter().copied())
}

fn configuration(config: &Config) -> Configuration {
    let generic = config.mode == Mode::Generic;
    let images = if generic { format!("image-store+{APPLIANCE}") } else { APPLIANCE.to_owned() };
    let mut supported = with_an_agent(&config.mode.to_string(), &images, config.egress);
    supported.operating_systems = operating_systems(generic, &config.operating_systems);
    // 255 processors is the most that QEMU's machines have without an IOMMU.
    let (memory_mib, cpus) = if generic { (None, 255) } else { (Some(4096), 4) };
    supported.memory_mib = Bounds { minimum: 96, maximum: memory_mib };
    supported.vcpus = Bounds { minimum: 1, maximum: Some(cpus) };
    supported
}

fn disclosures(mode: Mode) -> Vec<Disclosure> {
    use Transformation::{BoundedNormalization, DefaultSubstitution, ServiceSynthesis};
    let by_daemon = |concern, how| Disclosure::realized(concern, Strength::Daemon, how);
    let by_guest = |concern, how| Disclosure::realized(concern, Strength::Guest, how);
    let (image, features) = match mode {
        Mode::Generic => (
            by_daemon(Concern::Image, "copy-on-write-disk"),
            by_guest(Concern::FeatureBinding, "guest-agent"),
        ),
        Mode::TechvaultAppliance => (
            Disclosure::unsupported(Concern::Image),
            Disclosure::unsupported(Concern::FeatureBinding),
        ),
    };
    vec![
        by_daemon(Concern::ComputeSubstrate, SUBSTRATE),
        by_guest(Concern::OperatingSystem, "os-release"),
        by_daemon(Concern::Topology, "bridges-in-range-namespace"),
        by_guest(Concern::Architecture, "qemu-x86_64"),
        image,
        by_guest(Concern::ResourceAllocation, "libvirt-domain")
            .transformed(&[BoundedNormalization, DefaultSubstitution]),
        by_guest(Concern::Network, "guest-agent").transformed(&[DefaultSubstitution]),
        by_guest(Concern::ContentPlacement, "guest-agent"),
        by_guest(Concern::AccountPlacement, "guest-agent").transformed(&[DefaultSubstitution]),
        features,
        by_guest(Concern::Service, "guest-listener").transformed(&[ServiceSynthesis]),
        by_guest(Concern::Acl, "nftables"),
    ]
}
