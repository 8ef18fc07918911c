//! What the driver claims: only what it does, at the strength at which it observes it.

use plumbline_contracts::envelope::{Bounds, Disclosure, Transformation};
use plumbline_contracts::{Concern, ContractError, Envelope, Strength};
use plumbline_node::envelope::{operating_systems, with_an_agent};

use super::OciConfig;

pub(super) const SUBSTRATE: &str = "operating-system-container";

pub(super) fn seal(config: &OciConfig) -> Result<Envelope, ContractError> {
    let mut supported = with_an_agent("oci", "container-image-store+busybox-1", config.egress);
    supported.operating_systems = operating_systems(true, &config.operating_systems);
    // The runtime's own start is counted against a container's RAM.
    supported.memory_mib = Bounds { minimum: 32, maximum: None };
    supported.vcpus = Bounds { minimum: 1, maximum: Some(1024) };
    Envelope::seal("reference-backend.oci.v1", supported, disclosures())?
        .describing_only(config.describe_only.iter().copied())
}

fn disclosures() -> Vec<Disclosure> {
    use Transformation::{BoundedNormalization, DefaultSubstitution, ServiceSynthesis};
    let by_daemon = |concern, how| Disclosure::realized(concern, Strength::Daemon, how);
    let by_guest = |concern, how| Disclosure::realized(concern, Strength::Guest, how);
    vec![
        by_daemon(Concern::ComputeSubstrate, SUBSTRATE),
        by_guest(Concern::OperatingSystem, "os-release-on-host-kernel"),
        by_daemon(Concern::Topology, "bridges-in-range-namespace"),
        by_guest(Concern::Architecture, "host-x86_64"),
        by_daemon(Concern::Image, "container-layer"),
        by_guest(Concern::ResourceAllocation, "control-group-limits")
            .transformed(&[BoundedNormalization, DefaultSubstitution]),
        by_guest(Concern::Network, "guest-agent").transformed(&[DefaultSubstitution]),
        by_guest(Concern::ContentPlacement, "guest-agent"),
        by_guest(Concern::AccountPlacement, "guest-agent").transformed(&[DefaultSubstitution]),
        by_guest(Concern::FeatureBinding, "guest-agent"),
        by_guest(Concern::Service, "guest-listener").transformed(&[ServiceSynthesis]),
        by_guest(Concern::Acl, "nftables"),
    ]
}
