//! Asks for the operator's consent once, however many things in a plan can only be described.

use plumbline_contracts::{Concern, Described, Envelope, Fix, RuntimeDomain, Secrets, Snapshot};
use plumbline_projection::Blueprint;

use crate::blueprint::unbuildable;
use crate::{Refusal, Violation};

/// What a plan is held against.
pub(super) struct Consent<'a> {
    pub(super) envelope: &'a Envelope,
    pub(super) snapshot: &'a Snapshot,
    pub(super) secrets: &'a Secrets,
    /// The plan's blueprint under an envelope.
    pub(super) build: &'a dyn Fn(&Envelope) -> Result<Blueprint, Refusal>,
}

impl Consent<'_> {
    /// The blueprint, or a refusal whose one `describe-only` setting gets past all that such a setting can.
    pub(super) fn ask_once(
        &self,
        capable: Result<(), Refusal>,
        blueprint: Result<Blueprint, Refusal>,
    ) -> Result<Blueprint, Refusal> {
        let mut violations = match (capable, blueprint) {
            (Ok(()), Ok(blueprint)) => return Ok(blueprint),
            (Ok(()), Err(refusal)) | (Err(refusal), Ok(_)) => refusal.into_violations(),
            (Err(incapable), Err(unbuilt)) => {
                incapable.into_violations().into_iter().chain(askers(unbuilt)).collect()
            }
        };
        if violations.iter().any(|it| asked(it).is_some()) {
            violations.extend(self.met_later(&self.words(&violations)));
        }
        // Where some violations have a place in the scenario, only those are shown.
        if violations.iter().any(|violation| violation.fault.is_none()) {
            violations.iter_mut().for_each(|violation| violation.fault = None);
        }
        let words: Vec<_> = self.words(&violations).into_iter().map(String::from).collect();
        let fix = match self.snapshot.resources(RuntimeDomain::Provisioning).next() {
            Some(_) => Fix::RebindDescribingOnly(words.join(",")),
            None => Fix::DescribeOnly(words.join(",")),
        };
        for violation in violations.iter_mut().filter(|it| asked(it).is_some()) {
            violation.fix = Some(fix.clone());
            violation.fault = violation.fault.take().map(|it| it.fixed_by(fix.clone()).into());
        }
        Err(Refusal::of(violations))
    }

    /// A new value of the setting takes the place of the old one, so it repeats that.
    fn words(&self, violations: &[Violation]) -> Vec<Described> {
        let is_given = |choice| match choice {
            Described::Concern(concern) => self.envelope.only_describes(concern),
            Described::Part(part) => self.envelope.describes(part),
        };
        let is_asked = |word: String| violations.iter().any(|it| asked(it) == Some(&word));
        Described::choices().filter(|&choice| is_given(choice) || is_asked(choice.into())).collect()
    }

    /// What would ask for more consent once `words` were given.
    fn met_later(&self, words: &[Described]) -> Vec<Violation> {
        let Ok(envelope) = self.envelope.describing_only(words.iter().copied()) else {
            return Vec::new();
        };
        let accounts = Fix::DescribeOnly(Concern::AccountPlacement.to_string());
        let checked = (self.build)(&envelope).and_then(|blueprint| {
            let keys = blueprint.check_keys(self.secrets);
            keys.map_err(|fault| unbuildable(vec![fault.fixed_by(accounts)]))
        });
        checked.err().into_iter().flat_map(askers).collect()
    }
}

fn askers(refusal: Refusal) -> impl Iterator<Item = Violation> {
    refusal.into_violations().into_iter().filter(|it| asked(it).is_some())
}

fn asked(violation: &Violation) -> Option<&String> {
    match &violation.fix {
        Some(Fix::DescribeOnly(word)) => Some(word),
        _ => None,
    }
}
