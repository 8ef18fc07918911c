//! The kinds of requirement in a `runtime` inventory that a manifest lists: those that are read back from a guest.

use crate::{Concern, Envelope, Strength};

/// Each kind, with the concern that must be observed in the guest, and whether it needs an image.
const READ_BACK: [(&str, Concern, bool); 7] = [
    ("runtime-applications", Concern::Service, true),
    ("runtime-environment", Concern::Service, true),
    ("runtime-filesystem-inventory", Concern::ContentPlacement, false),
    ("runtime-local-identity", Concern::AccountPlacement, false),
    ("runtime-packages", Concern::FeatureBinding, true),
    (UNITS, Concern::FeatureBinding, true),
    ("service-listeners", Concern::Service, true),
];
/// They need systemd, which only a virtual machine runs.
const UNITS: &str = "runtime-service-manager-units";

pub(super) fn read_back(envelope: &Envelope) -> Vec<&'static str> {
    if envelope.only_describes(Concern::FeatureBinding) {
        return Vec::new();
    }
    let strength = |concern| envelope.disclosure(concern).observation_strength;
    let has_images = strength(Concern::Image) >= Strength::Daemon;
    let has_systemd = envelope.runs_virtual_machines();
    let kinds = READ_BACK.into_iter().filter(|&(kind, concern, needs_an_image)| {
        strength(concern) == Strength::Guest
            && (has_images || !needs_an_image)
            && (has_systemd || kind != UNITS)
    });
    kinds.map(|(kind, ..)| kind).collect()
}
