//! What a backend says that it did, and the violation for saying something wrong.

use std::fmt::Display;

use plumbline_contracts::{Action, Address, Diagnostic, Entry, Operation, RuntimeDomain, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::rule::plan_address;
use crate::{AdmittedPlan, Refusal, Rule, Violation};

pub(super) fn violation(rule: Rule, address: impl Display, message: impl Display) -> Violation {
    let message = format_args!("the backend {message}");
    Violation::new(rule, "runtime.backend-contract-invalid", address, message)
}

/// What a backend says that it did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Proposal {
    /// The state that it proposes.
    pub snapshot: Snapshot,
    /// The addresses of the plan's operations that are not `unchanged`.
    pub changed_addresses: Vec<Address>,
    /// Warnings and remarks.
    pub diagnostics: Vec<Diagnostic>,
    /// Anything else that it wants to say. This never becomes state.
    pub details: Map<String, Value>,
}

impl Proposal {
    /// The claim that `plan` was carried out to the letter. Observations must still bear it out.
    pub fn of(plan: &AdmittedPlan) -> Self {
        let mut proposal =
            Self { snapshot: plan.baseline().stored().snapshot.clone(), ..Self::default() };
        for Operation { action, resource, .. } in &plan.plan().operations {
            let address = &resource.address;
            let entries = &mut proposal.snapshot.entries;
            let entry = |status| Entry::new(resource.clone(), status);
            match action {
                Action::Delete => entries.remove(address),
                Action::Unchanged => entries.insert(address.clone(), entry("unchanged")),
                _ => entries.insert(address.clone(), entry("applied")),
            };
            if *action != Action::Unchanged {
                proposal.changed_addresses.push(address.clone());
            }
        }
        if plan.plan().domain == RuntimeDomain::Provisioning {
            proposal.snapshot.envelope.clone_from(&plan.plan().envelope);
        }
        proposal
    }

    /// Decodes the answer of a backend in another process to a plan of `domain`: R6.
    pub fn from_json(domain: RuntimeDomain, json: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(json).map_err(|error| {
            // The decoder's message may quote the result, which may hold a secret.
            let fault = if has_unknown_domain(json) {
                "an unknown runtime domain"
            } else {
                "a malformed result"
            };
            let message =
                format_args!("gave {fault}, at line {} column {}", error.line(), error.column());
            violation(Rule::R6, plan_address(domain), message).into()
        })
    }
}

/// serde's error does not tell an unknown domain from any other fault, so the domains are read again by themselves.
fn has_unknown_domain(json: &[u8]) -> bool {
    let result: Value = serde_json::from_slice(json).unwrap_or_default();
    let entries = result["snapshot"]["entries"].as_object().into_iter().flat_map(Map::values);
    let mut domains = entries.filter_map(|entry| entry["domain"].as_str());
    domains.any(|domain| domain.parse::<RuntimeDomain>().is_err())
}
