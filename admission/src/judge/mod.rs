//! O1 to O4: compares what was observed with a blueprint, one typed field at a time.

mod binds;
mod guest;
mod inventory;
mod machine;
mod network;
mod placements;
mod power;
mod privileges;
mod published;
mod routing;
mod workload;

use std::collections::BTreeSet;
use std::fmt::Display;

use plumbline_contracts::observed::{Observations, Observed};
use plumbline_contracts::{
    Address, Challenge, Concern, Envelope, InstanceName, Secrets, Strength, printable,
};
use plumbline_projection::{Blueprint, NoteKind};

use crate::check::WHOLE_RANGE;
use crate::{Check, CheckResults, Rule, Stopped, Subject, Verdict, scrub};

/// The most characters of a guest's own words that a check keeps.
const MAX_OBSERVED: usize = 300;

pub(crate) fn judge(
    blueprint: &Blueprint,
    stopped: &Stopped,
    envelope: &Envelope,
    secrets: &Secrets,
    challenge: &Challenge,
    observations: &Observations,
) -> CheckResults {
    let agreed_mtus = routing::with_agreed_mtus(blueprint, &observations.instances);
    let mut judge =
        Judge { blueprint, stopped, envelope, secrets, challenge, agreed_mtus, checks: Vec::new() };
    if observations.challenge.as_ref() != Some(challenge) {
        judge.stale(At::resource(&WHOLE_RANGE, Concern::Topology), "the host's answer");
    }
    let has_a_network = !stopped.is_whole_range();
    if has_a_network {
        judge.networks(&observations.fabric);
    } else {
        judge.stopped_network(&observations.fabric);
    }
    judge.instances(&observations.instances, &observations.fabric);
    let ports =
        if has_a_network { judge.published_ports(&observations.fabric) } else { Vec::new() };
    judge.shared_networks(&observations.instances);
    judge.volumes(&observations.volumes);
    judge.probes(observations);
    judge.excuse_what_needs_a_stopped_machine(observations);
    for stray in &observations.strays {
        judge.unplanned(None, unplanned("object", stray), Strength::Daemon);
    }
    judge.list_what_is_only_described();
    CheckResults { checks: judge.checks, ports }
}

struct Judge<'a> {
    blueprint: &'a Blueprint,
    stopped: &'a Stopped,
    envelope: &'a Envelope,
    secrets: &'a Secrets,
    challenge: &'a Challenge,
    /// The switches whose NICs may have another MTU than the usual one.
    agreed_mtus: BTreeSet<&'a Address>,
    checks: Vec<Check>,
}

/// Who can see a thing, which decides how strong an observation of it must be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Observer {
    /// The host, so no claim demands more than the daemon's word.
    Host,
    /// Only the guest.
    Guest,
    /// The guest, of something that the host also shows. Only a `guest-observed` claim demands it.
    GuestToo,
}

/// What a check is about.
#[derive(Clone, Copy)]
struct At<'a> {
    address: &'a Address,
    instance: Option<&'a InstanceName>,
    concern: Concern,
    observer: Observer,
}

impl<'a> At<'a> {
    fn resource(address: &'a Address, concern: Concern) -> Self {
        Self { address, instance: None, concern, observer: Observer::Host }
    }

    fn on(self, instance: &'a InstanceName) -> Self {
        Self { instance: Some(instance), ..self }
    }

    fn about(self, concern: Concern, observer: Observer) -> Self {
        Self { concern, observer, ..self }
    }
}

/// What one observation amounts to.
enum Finding {
    /// It is as planned, and reads like this.
    Same(String),
    /// It is not, and reads like this.
    Differs(String),
    /// It is not there.
    Missing,
    /// Nobody could tell, for this reason.
    Unknown(String),
}

/// The finding for a field that the observer left out.
const UNREPORTED: Finding = Finding::Unknown(String::new());

impl Finding {
    fn of(same: bool, observed: impl Display) -> Self {
        if same { Self::Same(observed.to_string()) } else { Self::Differs(observed.to_string()) }
    }
}

/// A part of something observed, with the strength of the whole.
fn part<'a, T, U>(whole: &'a Observed<T>, get: impl FnOnce(&'a T) -> Option<U>) -> Observed<U> {
    match whole {
        Observed::NotObserved(reason) => Observed::NotObserved(reason.clone()),
        Observed::Absent(strength) => Observed::Absent(*strength),
        Observed::Value(value, strength) => Observed::found(get(value), *strength),
    }
}

/// The subject for something that the host has and the plan lacks. Its name may be any text.
fn unplanned(kind: &str, name: impl Display) -> Subject {
    Subject::Other(printable(&format!("{kind} {name}")))
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

impl Judge<'_> {
    fn claimed(&self, concern: Concern) -> Strength {
        self.envelope.disclosure(concern).observation_strength
    }

    /// Makes one check. Every verdict on something planned is given here.
    fn check<T>(
        &mut self,
        at: At<'_>,
        subject: Subject,
        expected: impl Display,
        seen: &Observed<T>,
        find: impl FnOnce(&T) -> Finding,
    ) {
        let required = match (at.observer, self.claimed(at.concern)) {
            (Observer::Host, claimed) => claimed.min(Strength::Daemon),
            (Observer::GuestToo, claimed) if claimed != Strength::Guest => Strength::None,
            (_, claimed) => claimed,
        };
        let (finding, strength) = match seen {
            Observed::NotObserved(reason) => (Finding::Unknown(reason.clone()), Strength::None),
            Observed::Absent(strength) => (Finding::Missing, *strength),
            Observed::Value(value, strength) => (find(value), *strength),
        };
        let (verdict, rule, observed) = match finding {
            Finding::Unknown(_) if required == Strength::None => return,
            Finding::Unknown(reason) if reason.is_empty() => {
                (Verdict::Unverified, Some(Rule::O1), "not reported".to_owned())
            }
            Finding::Unknown(reason) => (Verdict::Unverified, Some(Rule::O1), reason),
            Finding::Missing if matches!(subject, Subject::Listener { .. }) => {
                (Verdict::Diverged, Some(Rule::O1), "nothing listens".to_owned())
            }
            Finding::Missing => (Verdict::Diverged, Some(Rule::O1), "missing".to_owned()),
            Finding::Differs(observed) => (Verdict::Diverged, Some(Rule::O2), observed),
            Finding::Same(_) if strength < required => (
                Verdict::Unverified,
                Some(Rule::O4),
                format!("only {strength}, but the backend promises {required}"),
            ),
            Finding::Same(observed) => (Verdict::Verified, None, observed),
        };
        self.record(at, (subject, expected.to_string(), observed), verdict, strength, rule);
    }

    /// Checks that a value is the planned one.
    fn equal<T: PartialEq + Display>(
        &mut self,
        at: At<'_>,
        subject: &str,
        expected: &T,
        seen: &Observed<T>,
    ) {
        self.check(at, Subject::other(subject), expected, seen, |value| {
            Finding::of(value == expected, value)
        });
    }

    /// O3.
    fn unplanned(&mut self, instance: Option<&InstanceName>, subject: Subject, strength: Strength) {
        let at = At { instance, ..At::resource(&WHOLE_RANGE, Concern::Topology) };
        let words = (subject, "none".to_owned(), "exists".to_owned());
        self.record(at, words, Verdict::Diverged, strength, Some(Rule::O3));
    }

    /// O4, for an answer to another challenge.
    fn stale(&mut self, at: At<'_>, subject: &str) {
        let expected = "an answer to this request".to_owned();
        let words = (Subject::other(subject), expected, "an answer to another request".to_owned());
        self.record(at, words, Verdict::Unverified, Strength::None, Some(Rule::O4));
    }

    fn record(
        &mut self,
        at: At<'_>,
        words: (Subject, String, String),
        verdict: Verdict,
        strength: Strength,
        rule: Option<Rule>,
    ) {
        let (subject, expected, mut observed) = words;
        if rule.is_some() {
            observed = scrub(&observed, self.secrets);
        }
        if let Some((end, _)) = observed.char_indices().nth(MAX_OBSERVED) {
            observed.replace_range(end.., "…");
        }
        self.checks.push(Check {
            address: at.address.clone(),
            instance: at.instance.cloned(),
            concern: Some(at.concern),
            subject,
            expected,
            observed: printable(&observed),
            verdict,
            strength,
            rule,
        });
    }

    /// What is not realized shows in every report, and is never counted as verified.
    fn list_what_is_only_described(&mut self) {
        let described =
            self.blueprint.notes.iter().filter(|note| note.kind == NoteKind::OnlyDescribed);
        self.checks.extend(described.map(|note| Check {
            address: note.address.clone(),
            instance: None,
            concern: None,
            subject: Subject::other(&note.text),
            expected: "as in the scenario".to_owned(),
            observed: "not built: it is only described".to_owned(),
            verdict: Verdict::Unverified,
            strength: Strength::None,
            rule: None,
        }));
    }
}
