//! What each mode claims: only what the backend does, at the strength at which it observes it.

use plumbline_contracts::envelope::{
    Bounds, Configuration, Disclosure, OperatingSystem, Transformation, terms,
};
use plumbline_contracts::{Concern, ContractError, Envelope, Strength};

use crate::config::{Config, Mode};

/// Raised when the appliance changes in a way that a scenario could notice.
const APPLIANCE: &str = "appliance-1";

/// The distribution that the appliance reports.
pub(crate) const APPLIANCE_OS: &str = "x-plumbline:appliance";

/// Distributions whose cloud images carry cloud-init, by the `VERSION_ID` of their os-release.
const DISTRIBUTIONS: [(&str, &[&str]); 4] = [
    ("debian", &["11", "12", "13"]),
    ("red-hat-enterprise-linux", &["8", "9", "10"]),
    ("rocky-linux", &["8", "9", "10"]),
    ("ubuntu", &["20.04", "22.04", "24.04", "26.04"]),
];

pub(crate) fn seal(config: &Config) -> Result<Envelope, ContractError> {
    let id = format!("libvirt-backend.{}.v1", config.mode.as_str());
    Envelope::seal(&id, configuration(config), disclosures(config.mode))?
        .describing_only(config.describe_only.iter().copied())
}

fn configuration(config: &Config) -> Configuration {
    let generic = config.mode == Mode::Generic;
    let images = if generic { format!("image-store+{APPLIANCE}") } else { APPLIANCE.to_owned() };
    let network = ["range-namespace"].into_iter().chain(config.egress.then_some(terms::EGRESS));
    let network = network.collect::<Vec<_>>().join("+");
    let mut supported = Configuration::new(config.mode.as_str(), &images, &network);
    supported.operating_systems = operating_systems(config);
    supported.supported_content_types = owned(&[
        "dataset",
        "directory",
        "file",
        terms::GENERATED_ARTIFACT,
        terms::PERSISTENT_VOLUME,
    ]);
    supported.supported_account_features =
        owned(&["auth_method", "credential_bindings", "disabled", "groups", "home", "shell"]);
    supported.supports_acls = true;
    // 255 processors is the most that QEMU's `pc` machine has.
    let (memory_mib, cpus) = if generic { (None, 255) } else { (Some(4096), 4) };
    supported.memory_mib = Bounds { minimum: 96, maximum: memory_mib };
    supported.vcpus = Bounds { minimum: 1, maximum: Some(cpus) };
    supported
}

fn operating_systems(config: &Config) -> Vec<OperatingSystem> {
    let row = |(distribution, versions): (&str, &[&str])| OperatingSystem {
        family: "linux".to_owned(),
        distribution: distribution.to_owned(),
        versions: owned(versions),
    };
    let mut rows = vec![row((APPLIANCE_OS, &["1"]))];
    if config.mode == Mode::Generic {
        rows.extend(DISTRIBUTIONS.map(row));
    }
    for extra in &config.operating_systems {
        let same = |row: &&mut OperatingSystem| {
            (&row.family, &row.distribution) == (&extra.family, &extra.distribution)
        };
        match rows.iter_mut().find(same) {
            Some(row) => {
                row.versions.retain(|version| !extra.versions.contains(version));
                row.versions.extend(extra.versions.iter().cloned());
            }
            None => rows.push(extra.clone()),
        }
    }
    rows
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
        by_daemon(Concern::ComputeSubstrate, "virtual-machine"),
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

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}
