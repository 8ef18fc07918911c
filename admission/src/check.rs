//! What was checked, and with what verdict.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use plumbline_contracts::net::HostPort;
use plumbline_contracts::{Address, Concern, Fix, InstanceName, Strength};
use serde::{Deserialize, Serialize};

use crate::{Refusal, Rule, Subject, Violation};

/// The address of a check that belongs to no resource.
pub(crate) static WHOLE_RANGE: LazyLock<Address> =
    LazyLock::new(|| Address::new("runtime.range").expect("a valid address"));

/// What a check found.
#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// What was observed is what was planned.
    Verified,
    /// It is not.
    Diverged,
    /// Nothing good enough was observed. [`Check::observed`] says why.
    Unverified,
}

/// One planned value beside what was observed. Neither is ever a secret, or a digest of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The resource that asks for it.
    pub address: Address,
    /// The machine that it was made on, if it was made on one.
    pub instance: Option<InstanceName>,
    /// The concern whose claim it must meet; none for what is only described.
    pub concern: Option<Concern>,
    /// What was checked.
    pub subject: Subject,
    /// What the blueprint says.
    pub expected: String,
    /// What the host or the guest said.
    pub observed: String,
    /// The verdict.
    pub verdict: Verdict,
    /// Who made the observation.
    pub strength: Strength,
    /// The rule that it breaks. What an envelope does not claim to observe breaks none.
    pub rule: Option<Rule>,
}

/// Every check of one range at one moment. Only admission makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CheckResults {
    pub(crate) checks: Vec<Check>,
    #[serde(skip)]
    pub(crate) ports: Vec<HostPort>,
}

impl CheckResults {
    /// All of them.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// The planned ports that a real host was seen to publish, each with the port that it listens on.
    pub fn ports(&self) -> &[HostPort] {
        &self.ports
    }

    /// Those that break a rule.
    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.rule.is_some())
    }

    /// Whether each concern is verified as well as the envelope claims.
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    /// Whether no failure is the network's, so that a participant could have caused each.
    pub fn network_is_intact(&self) -> bool {
        self.failures().all(Check::is_about_a_guest)
    }

    /// How each machine's workload fares, in a few words.
    pub fn workloads(&self) -> BTreeMap<InstanceName, String> {
        let mut found = BTreeMap::<_, Vec<&str>>::new();
        for check in &self.checks {
            if let (Subject::Workload | Subject::Health, Some(name)) =
                (&check.subject, &check.instance)
            {
                // What follows is the guest's own words.
                let words = match (&check.subject, check.verdict) {
                    (_, Verdict::Unverified) => "unknown",
                    (Subject::Health, Verdict::Diverged) => "unhealthy",
                    _ => &check.observed,
                };
                found.entry(name.clone()).or_default().push(words);
            }
        }
        found.into_iter().map(|(name, words)| (name, words.join(", "))).collect()
    }

    /// How many have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.verdict == verdict).count()
    }

    /// The same for a range that no apply has succeeded on. It has no plan, so it is not as planned.
    #[must_use]
    pub fn without_a_plan(mut self) -> Self {
        self.checks.push(Check {
            address: WHOLE_RANGE.clone(),
            instance: None,
            concern: Some(Concern::Topology),
            subject: Subject::other("plan"),
            expected: "an apply that succeeded".to_owned(),
            observed: "none".to_owned(),
            verdict: Verdict::Diverged,
            strength: Strength::None,
            rule: Some(Rule::O1),
        });
        self
    }

    /// Passes if every failure is `spared`. `repairs` is the drift that the operation set out to repair.
    pub(crate) fn require(
        &self,
        spared: impl Fn(&Check) -> bool,
        repairs: &[Check],
    ) -> Result<(), Refusal> {
        Refusal::unless_none(self.failures().filter(|check| !spared(check)).filter_map(|check| {
            let violation =
                Violation::new(check.rule?, "runtime.realization-diverged", &check.address, check);
            let is_it = |it: &Check| it.subject == check.subject && it.instance == check.instance;
            let fix = if repairs.iter().any(is_it) { check.fix() } else { None };
            Some(Violation { fix, ..violation })
        }))
    }
}

/// What it found, in one sentence.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { subject, expected, observed, .. } = self;
        let on = self.instance.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        if self.verdict == Verdict::Unverified {
            return write!(f, "{subject}{on} could not be checked: {observed}");
        }
        match (self.rule, subject, &self.instance) {
            (Some(Rule::O1), Subject::Machine, Some(name)) => {
                write!(f, "machine {name} is missing")
            }
            (Some(Rule::O1), Subject::Listener { port, protocol }, _) => {
                write!(f, "nothing listens on port {port}/{protocol}{on}")
            }
            (Some(Rule::O1), ..) => write!(f, "{subject}{on} is missing (expected: {expected})"),
            (Some(Rule::O3), ..) => write!(f, "{subject}{on} exists, but is not in the plan"),
            _ => write!(f, "{subject}{on}: expected {expected}, observed {observed}"),
        }
    }
}

impl Check {
    /// What repairs its failure if applying the scenario does not: an apply restores only what it has set up, and
    /// knows nothing of a guest's own firewall, services or system files.
    pub fn fix(&self) -> Option<Fix> {
        if self.rule.is_none() || self.instance.is_none() || self.strength != Strength::Guest {
            return None;
        }
        match (self.concern?, &self.subject) {
            (_, Subject::Workload | Subject::Health) => None,
            (Concern::OperatingSystem, _) => Some(Fix::Replace),
            (
                Concern::Acl
                | Concern::Service
                | Concern::ResourceAllocation
                | Concern::Architecture,
                _,
            )
            | (Concern::Topology, Subject::Mount(_))
            | (_, Subject::Name(_)) => Some(Fix::RestartOrReplace),
            _ => None,
        }
    }

    /// Whether it is about something on a disk, whose drift outlives a restart.
    pub(crate) fn is_placement(&self) -> bool {
        use Concern::{AccountPlacement, ContentPlacement, FeatureBinding};
        matches!(self.concern, Some(ContentPlacement | AccountPlacement | FeatureBinding))
    }

    /// Whether it is about a guest's own host name, addresses, routes or resolver.
    pub(crate) fn is_setting(&self) -> bool {
        self.instance.is_some()
            && self.concern == Some(Concern::Network)
            && self.strength != Strength::Daemon
    }

    /// Whether a participant could have caused its failure. None can change a rule.
    pub(crate) fn is_about_a_guest(&self) -> bool {
        let is_connection = matches!(self.subject, Subject::Connection(_));
        self.instance.is_some() && (self.concern != Some(Concern::Acl) || is_connection)
    }
}
