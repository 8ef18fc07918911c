//! What was checked, and with what verdict.

use plumbline_contracts::{Address, Concern, InstanceName, Strength};
use serde::{Deserialize, Serialize};

use crate::{Refusal, Rule, Violation};

/// What a check found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// What was checked, such as `RAM` or `file /etc/motd`.
    pub subject: String,
    /// What the blueprint says.
    pub expected: String,
    /// What the host or the guest said.
    pub observed: String,
    /// The verdict.
    pub verdict: Verdict,
    /// Who vouches for the observation.
    pub strength: Strength,
    /// The rule that it breaks. What an envelope does not claim to observe breaks none.
    pub rule: Option<Rule>,
}

/// Every check of one range at one moment. Only admission makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    pub(crate) checks: Vec<Check>,
}

impl Report {
    /// All of them.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// Those that break a rule.
    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.rule.is_some())
    }

    /// Whether each concern is verified as well as the envelope claims.
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    /// How many have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.verdict == verdict).count()
    }

    /// The same for a range that no apply has succeeded on. It has no plan, so it is not as planned.
    #[must_use]
    pub fn without_a_plan(mut self) -> Self {
        self.checks.push(Check {
            address: crate::judge::whole_range(),
            instance: None,
            concern: Some(Concern::Topology),
            subject: "plan".to_owned(),
            expected: "an apply that succeeded".to_owned(),
            observed: "none".to_owned(),
            verdict: Verdict::Diverged,
            strength: Strength::None,
            rule: Some(Rule::O1),
        });
        self
    }

    /// Passes if every failure is `spared`.
    pub(crate) fn require(&self, spared: impl Fn(&Check) -> bool) -> Result<(), Refusal> {
        Refusal::unless_none(self.checks.iter().filter_map(|check| {
            let rule = check.rule.filter(|_| !spared(check))?;
            let Check { subject, expected, observed, .. } = check;
            let on = check
                .instance
                .as_ref()
                .map(|instance| format!(" on {instance}"))
                .unwrap_or_default();
            let message = format_args!("{subject}{on}: expected {expected}, observed {observed}");
            Some(Violation::new(rule, "runtime.realization-diverged", &check.address, message))
        }))
    }
}

impl Check {
    /// Whether a participant could have caused its failure. None can change a rule.
    pub(crate) fn is_about_a_guest(&self) -> bool {
        self.instance.is_some()
            && !(self.concern == Some(Concern::Acl) && self.strength == Strength::Daemon)
    }
}
