//! What the simulation claims: it records everything, and only its own file bears that out.

use plumbline_contracts::envelope::{Configuration, Disclosure, Transformation};
use plumbline_contracts::{Concern, Envelope, Strength};

pub(super) const SUBSTRATE: &str = "x-plumbline:simulation";
pub(super) const ARCHITECTURE: &str = "x86_64";

pub(super) fn governed() -> Envelope {
    let mut configuration = Configuration::new("in-process", "simulated", "simulated");
    Concern::ALL.iter().for_each(|&concern| configuration.widen(concern));
    let disclosures = Concern::ALL.iter().map(|&concern| {
        let simulated = Disclosure::realized(concern, Strength::Driver, "simulated-host");
        match concern {
            Concern::ComputeSubstrate => Disclosure::realized(concern, Strength::Driver, SUBSTRATE),
            Concern::OperatingSystem => Disclosure::unsupported(concern),
            Concern::FeatureBinding => Disclosure::described(concern),
            Concern::ResourceAllocation => simulated.transformed(&[
                Transformation::BoundedNormalization,
                Transformation::DefaultSubstitution,
            ]),
            Concern::Service => simulated.transformed(&[Transformation::ServiceSynthesis]),
            _ => simulated,
        }
    });
    Envelope::seal("reference-backend.in-process.v1", configuration, disclosures.collect())
        .expect("a consistent envelope")
}
