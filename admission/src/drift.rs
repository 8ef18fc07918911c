//! The drift that a checkpoint saves, and O5: a reset or a fork from it must show the same.

use std::collections::HashMap;

use plumbline_contracts::{Address, Concern, Envelope, InstanceName};
use serde::{Deserialize, Serialize};

use crate::{Check, CheckResults, Refusal, Rule, Subject, Verdict, Violation};

/// The checks that a range's guests failed when it was saved. It holds nothing of the network's rules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Drift(Vec<Difference>);

/// One check that failed when a range was saved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// The resource that asks for it.
    pub address: Address,
    /// The machine that it was made on.
    pub instance: InstanceName,
    /// Its concern.
    pub concern: Option<Concern>,
    /// What was checked.
    pub subject: Subject,
    /// What was observed last. It is never a secret, or a digest of one.
    pub observed: String,
    /// Whether a reset or a fork must show just this. If not, the check may have any verdict.
    pub lasting: bool,
}

type Key<'a> = (&'a Address, Option<&'a InstanceName>, &'a Subject);

fn key(check: &Check) -> Key<'_> {
    (&check.address, check.instance.as_ref(), &check.subject)
}

/// A container's checkpoint holds files and no memory.
fn keeps_memory(envelope: &Envelope) -> bool {
    !envelope.runs_containers()
}

/// Whether a checkpoint holds what the check is about, and nothing else bears on its verdict.
fn is_saved(check: &Check, envelope: &Envelope) -> bool {
    match check.subject {
        Subject::Machine => true,
        // A volume is mounted again, and a name needs the resolver.
        Subject::Mount(_) | Subject::Name(_) => false,
        Subject::Listener { .. } => keeps_memory(envelope),
        _ => check.is_placement() || check.is_setting() && keeps_memory(envelope),
    }
}

impl Drift {
    /// What was saved between the reports `before` and `after`. What changed meanwhile may have been saved either way.
    pub fn between(before: &CheckResults, after: &CheckResults, envelope: &Envelope) -> Self {
        let mut earlier: HashMap<_, _> = before.failures().map(|it| (key(it), it)).collect();
        let mounts = after.failures().filter(|it| matches!(it.subject, Subject::Mount(_)));
        // Their files look different once the volume is back.
        let unmounted: Vec<_> = mounts.map(|check| &check.instance).collect();
        let mut differences = Vec::new();
        for check in after.failures() {
            let is_steady = earlier.remove(&key(check)) == Some(check);
            let lasting = is_steady
                && check.verdict == Verdict::Diverged
                && is_saved(check, envelope)
                && !unmounted.contains(&&check.instance);
            differences.extend(Difference::of(check, lasting));
        }
        let gone = before.failures().filter(|check| earlier.contains_key(&key(check)));
        differences.extend(gone.filter_map(|check| Difference::of(check, false)));
        Self(differences)
    }

    /// Each check that failed.
    pub fn differences(&self) -> &[Difference] {
        &self.0
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(report: &CheckResults) -> Self {
        Self(report.failures().filter_map(|check| Difference::of(check, false)).collect())
    }

    fn on<'a>(&'a self, instance: &'a InstanceName) -> impl Iterator<Item = &'a Difference> {
        self.0.iter().filter(move |it| it.instance == *instance)
    }

    pub(crate) fn is_off(&self, instance: &InstanceName) -> bool {
        self.on(instance).any(|it| it.subject == Subject::Machine)
    }

    pub(crate) fn is_ailing(&self, instance: &InstanceName) -> bool {
        self.on(instance).any(|it| it.concern == Some(Concern::Service))
    }

    /// Whether `check` may fail, as it did when the range was saved.
    pub(crate) fn covers(&self, check: &Check, envelope: &Envelope) -> bool {
        // A broken service that starts anew can fail at another step.
        let starts_anew = check.concern == Some(Concern::Service) && !keeps_memory(envelope);
        self.0.iter().any(|it| it.key() == key(check))
            || starts_anew && check.instance.as_ref().is_some_and(|name| self.is_ailing(name))
    }

    /// O5, for each lasting difference that is not `exempt`.
    pub(crate) fn require_in(
        &self,
        report: &CheckResults,
        exempt: impl Fn(&Difference) -> bool,
    ) -> Result<(), Refusal> {
        let mut lasting = self.0.iter().filter(|it| it.lasting && !exempt(it)).peekable();
        if lasting.peek().is_none() {
            return Ok(());
        }
        let checks: HashMap<_, _> = report.checks().iter().map(|it| (key(it), it)).collect();
        Refusal::unless_none(lasting.filter_map(|saved| {
            let found = match checks.get(&saved.key()) {
                Some(check) if check.rule.is_some() && check.observed == saved.observed => {
                    return None;
                }
                Some(check) if check.rule.is_none() => "what was planned",
                Some(check) => &check.observed,
                None => "nothing",
            };
            let Difference { address, instance, subject, observed, .. } = saved;
            let message = format!(
                "{subject} on {instance} is not as it was saved: the checkpoint has {observed}, observed {found}"
            );
            Some(Violation::new(Rule::O5, "runtime.realization-diverged", address, message))
        }))
    }
}

impl Difference {
    fn of(check: &Check, lasting: bool) -> Option<Self> {
        if !check.is_about_a_guest() {
            return None;
        }
        Some(Self {
            address: check.address.clone(),
            instance: check.instance.clone()?,
            concern: check.concern,
            subject: check.subject.clone(),
            observed: check.observed.clone(),
            lasting,
        })
    }

    fn key(&self) -> Key<'_> {
        (&self.address, Some(&self.instance), &self.subject)
    }
}
