//! The rules, and the refusal that names those broken.

use derive_more::with_trait::Display;
use plumbline_contracts::{Diagnostic, Fix, RuntimeDomain, printable};
use plumbline_projection::{Fault, FaultKind};
use serde::Serialize;

macro_rules! rules {
    ($($id:ident: $summary:literal,)+) => {
        /// One thing that admission refuses.
        #[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = $summary] $id,)+
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &'static [Self] = &[$(Self::$id),+];

            /// Its id, such as `R9`.
            pub const fn id(self) -> &'static str {
                match self { $(Self::$id => stringify!($id),)+ }
            }

            /// The fault that it refuses.
            pub const fn summary(self) -> &'static str {
                match self { $(Self::$id => $summary,)+ }
            }
        }
    };
}

rules! {
    E1: "A mode, a setting or an envelope field is unknown.",
    E2: "An envelope is incomplete or inconsistent, or its digests do not recompute.",
    E3: "A manifest does not follow from its envelope.",
    E4: "The plan names no envelope.",
    E5: "The plan names another envelope.",
    E6: "The range was built under another envelope, or under none.",
    E7: "The plan needs something outside the envelope.",
    P1: "The plan is malformed, over a limit, redacted, or reports its planner's errors.",
    P2: "The plan repeats an address, or has an unknown type, a missing dependency or a cycle.",
    P3: "An action does not fit the snapshot.",
    P4: "Authority rows or constraints are missing, in excess or do not recompute.",
    P5: "A submitted plan, its inputs or the revision is not what a planner authorized.",
    P6: "The plan cannot be built.",
    R1: "The result leaves out a planned transition.",
    R2: "The result adds a resource that the plan lacks.",
    R3: "The result changes or removes a resource that the plan does not name.",
    R4: "The result substitutes a resource type.",
    R5: "The result files an entry under another runtime domain.",
    R6: "The result cannot be decoded, as when its runtime domain is untyped.",
    R7: "The result does not list exactly the addresses that the plan changes.",
    R8: "The result rewrites a name or a dependency list.",
    R9: "The result binds an envelope that is neither the plan's nor the predecessor's.",
    R10: "The result changes a carrier that its plan does not own.",
    R11: "The result fills a closed concern, or leaves an exact or constrained one unmet.",
    R12: "The result changes any other payload value.",
    R13: "The result carries a secret.",
    R14: "The result claims success and reports a failure.",
    R15: "The result is over a limit of size or depth.",
    O1: "Nothing was observed for something that is planned.",
    O2: "An observed value differs from the blueprint.",
    O3: "The range holds something that was deleted, or never planned.",
    O4: "An observation is weaker than the envelope claims, or is not fresh.",
    O5: "A reset or a fork lacks drift that its checkpoint saved.",
    V1: "A pass or a true assertion has no reading behind it.",
    V2: "A workflow has succeeded with steps pending.",
    V3: "A step has more attempts than it allows.",
    V4: "A result is for another plan or another run.",
    V5: "A result or a record is in any other way not what the run's log bears out.",
}

/// One breach of one rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// Its code, address and message. The message ends with the rule's id.
    pub diagnostic: Box<Diagnostic>,
    /// The place in the resource's payload, when projection found the fault.
    pub fault: Option<Box<Fault>>,
    /// The action or setting that gets past it.
    pub fix: Option<Fix>,
}

impl Violation {
    pub(crate) fn new(
        rule: Rule,
        code: &str,
        address: impl Display,
        message: impl Display,
    ) -> Self {
        let message = printable(&format!("{message} (rule {rule})"));
        let diagnostic = Box::new(Diagnostic::error(code, address, message));
        Self { rule, diagnostic, fault: None, fix: None }
    }

    pub(crate) fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub(crate) fn of_fault(rule: Rule, code: &str, fault: Fault) -> Self {
        let violation = Self::new(rule, code, &fault.address, &fault);
        Self { fix: fault.fix().cloned(), fault: Some(Box::new(fault)), ..violation }
    }
}

/// Why something was not admitted. It holds at least one violation, and nothing of the candidate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.first().diagnostic)]
pub struct Refusal(Vec<Violation>);

impl Refusal {
    /// Passes if there is no violation.
    pub(crate) fn unless_none(violations: impl IntoIterator<Item = Violation>) -> Result<(), Self> {
        let violations: Vec<_> = violations.into_iter().collect();
        if violations.is_empty() { Ok(()) } else { Err(Self(violations)) }
    }

    /// The refusal for projection's faults, of which there is always one.
    pub(crate) fn of_faults(faults: Vec<Fault>, violation: impl Fn(Fault) -> Violation) -> Self {
        Self(faults.into_iter().map(violation).collect())
    }

    /// `violations` came from other refusals, so there is always one.
    pub(crate) fn of(violations: Vec<Violation>) -> Self {
        Self(violations)
    }

    pub(crate) fn into_violations(self) -> Vec<Violation> {
        self.0
    }

    /// The first violation.
    pub fn first(&self) -> &Violation {
        &self.0[0]
    }

    /// All of them.
    pub fn violations(&self) -> &[Violation] {
        &self.0
    }

    /// Whether no host could build the plan, so that the fault is its author's.
    pub fn is_unbuildable(&self) -> bool {
        let mut faults = self.0.iter().filter_map(|violation| violation.fault.as_ref());
        faults.any(|fault| fault.kind == FaultKind::Unbuildable)
    }

    /// Their diagnostics.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.0.iter().map(|violation| Diagnostic::clone(&violation.diagnostic)).collect()
    }
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Self(vec![violation])
    }
}

/// The address of a fault in a whole plan or result.
pub(crate) fn plan_address(domain: RuntimeDomain) -> String {
    format!("runtime.apply.{domain}")
}
