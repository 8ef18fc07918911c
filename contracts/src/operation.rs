//! `operation-receipt-v1` and `operation-status-v1`: what became of a request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{distinct, require};
use crate::term::vocabulary;
use crate::{Address, ContractError, Diagnostic, Digest, OperationId, RangeName, RuntimeDomain};

vocabulary! {
    /// The version of these contracts.
    #[derive(Default)]
    OperationVersion {
        #[default]
        V1 = "runtime-operation/v1",
    }
}

vocabulary! {
    /// Where an operation stands.
    State {
        Accepted = "accepted",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Indeterminate = "indeterminate",
    }
}

impl State {
    /// Whether nothing more will happen.
    pub const fn is_final(self) -> bool {
        !matches!(self, Self::Accepted | Self::Running)
    }

    /// The diagnostic that a status in this state must hold. RAES's schema fixes its text.
    fn marker(self) -> Option<Diagnostic> {
        let message = match self {
            Self::Accepted | Self::Running | Self::Succeeded => return None,
            Self::Failed => "Operation completed with a known failure.",
            Self::Cancelled => "Operation was cancelled without an unclassified backend effect.",
            Self::Indeterminate => {
                "Operation outcome could not be established; explicit resolution is required."
            }
        };
        let code = format!("runtime.control-plane.operation-{self}");
        Some(Diagnostic::error(&code, "/state", message))
    }
}

vocabulary! {
    /// What was requested.
    #[non_exhaustive]
    Kind {
        Provisioning = "provisioning",
        Orchestration = "orchestration",
        Evaluation = "evaluation",
        WorkflowCancellation = "workflow-cancellation",
        WorkflowTimeoutReconciliation = "workflow-timeout-reconciliation",
        ParticipantAction = "participant-action",
        ParticipantControl = "participant-control",
        ParticipantCrossing = "participant-crossing",
        CompositionPhase = "composition-phase",
        IndeterminateResolution = "indeterminate-resolution",
    }
}

/// Who asked for what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Context {
    /// Who asked.
    pub actor_id: String,
    /// With what right, such as `role:operator`.
    #[schemars(length(min = 1, max = 64))]
    pub authorization_scope: Vec<String>,
    /// `target:` and the range.
    pub target_scope: String,
    /// `run:` and the run.
    pub run_scope: String,
    /// What was requested.
    pub operation_kind: Kind,
    /// The digest of the redacted request.
    pub request_commitment: Digest,
    /// The operation that this one settles.
    pub parent_operation_id: Option<OperationId>,
}

/// Whether a request was taken on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Receipt {
    #[serde(default)]
    schema_version: OperationVersion,
    /// The operation.
    pub operation_id: OperationId,
    /// Its plan's domain.
    pub domain: RuntimeDomain,
    /// When it was submitted, in RFC 3339 form.
    pub submitted_at: String,
    /// Whether it was taken on.
    pub accepted: bool,
    /// Who asked for what.
    pub context: Context,
    /// Why not, in portable form.
    #[serde(default)]
    pub diagnostics: Vec<Diagnostic>,
}

/// Where an operation stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Status {
    #[serde(default)]
    schema_version: OperationVersion,
    /// The operation.
    pub operation_id: OperationId,
    /// Its plan's domain.
    pub domain: RuntimeDomain,
    /// Its state.
    pub state: State,
    /// When it was submitted, in RFC 3339 form.
    pub submitted_at: String,
    /// When its state last changed.
    pub updated_at: String,
    /// Who asked for what.
    pub context: Context,
    /// What it had to say, in portable form.
    #[serde(default)]
    pub diagnostics: Vec<Diagnostic>,
    /// What it changed in accepted state.
    #[serde(default)]
    pub changed_addresses: Vec<Address>,
}

impl Status {
    /// An operation that `actor`, as an operator, has just started on `range`.
    pub fn running(
        id: OperationId,
        range: &RangeName,
        domain: RuntimeDomain,
        actor: &str,
        request: Digest,
        now: String,
    ) -> Self {
        let context = Context {
            actor_id: actor.to_owned(),
            authorization_scope: vec!["role:operator".to_owned()],
            target_scope: format!("target:{range}"),
            run_scope: "run:default".to_owned(),
            operation_kind: match domain {
                RuntimeDomain::Provisioning => Kind::Provisioning,
                RuntimeDomain::Orchestration => Kind::Orchestration,
                RuntimeDomain::Evaluation => Kind::Evaluation,
            },
            request_commitment: request,
            parent_operation_id: None,
        };
        Self {
            schema_version: OperationVersion::V1,
            operation_id: id,
            domain,
            state: State::Running,
            submitted_at: now.clone(),
            updated_at: now,
            context,
            diagnostics: Vec::new(),
            changed_addresses: Vec::new(),
        }
    }

    /// Moves to `state`, with these diagnostics and the one that the state demands.
    pub fn finish(&mut self, state: State, diagnostics: &[Diagnostic], now: String) {
        self.diagnostics =
            diagnostics.iter().map(Diagnostic::portable).chain(state.marker()).collect();
        self.state = state;
        self.updated_at = now;
    }

    /// The receipt that was given for it.
    pub fn receipt(&self) -> Receipt {
        Receipt {
            schema_version: self.schema_version,
            operation_id: self.operation_id.clone(),
            domain: self.domain,
            submitted_at: self.submitted_at.clone(),
            accepted: true,
            context: self.context.clone(),
            diagnostics: Vec::new(),
        }
    }

    /// Decodes a status and checks it.
    pub fn from_json(json: &[u8]) -> Result<Self, ContractError> {
        let status: Self = crate::json::read(json)?;
        status.check().map_err(ContractError::Invalid)?;
        Ok(status)
    }

    fn check(&self) -> Result<(), String> {
        check_shared(&self.context, &self.diagnostics, &[&self.submitted_at, &self.updated_at])?;
        require(distinct(&self.changed_addresses), "`changed_addresses` repeats an address")?;
        let markers: Vec<_> = State::ALL.iter().filter_map(|state| state.marker()).collect();
        let is_marker = |held: &&Diagnostic| markers.iter().any(|marker| marker.code == held.code);
        let held = self.diagnostics.iter().filter(is_marker);
        require(
            held.eq(&self.state.marker()),
            "the diagnostics must name a failed, cancelled or indeterminate state once",
        )
    }
}

impl Receipt {
    /// Decodes a receipt and checks it.
    pub fn from_json(json: &[u8]) -> Result<Self, ContractError> {
        let receipt: Self = crate::json::read(json)?;
        check_shared(&receipt.context, &receipt.diagnostics, &[&receipt.submitted_at])
            .map_err(ContractError::Invalid)?;
        Ok(receipt)
    }
}

fn check_shared(
    context: &Context,
    diagnostics: &[Diagnostic],
    times: &[&str],
) -> Result<(), String> {
    let scopes = &context.authorization_scope;
    let has_scopes = (1..=64).contains(&scopes.len()) && distinct(scopes);
    require(has_scopes, "`authorization_scope` needs 1 to 64 distinct scopes")?;
    let texts = [&context.actor_id, &context.target_scope, &context.run_scope];
    let fit = texts.into_iter().chain(scopes).all(|text| (1..=256).contains(&text.chars().count()));
    require(fit, "the context's texts need 1 to 256 characters")?;
    let are_times = times.iter().all(|time| time.parse::<jiff::Timestamp>().is_ok());
    require(are_times, "a time is not in RFC 3339 form")?;
    require(diagnostics.iter().all(Diagnostic::is_portable), "a diagnostic is not in portable form")
}
