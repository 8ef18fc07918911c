//! Every kind of request that a server takes, and who may make it.

use plumbline_contracts::RuntimeDomain;
use plumbline_runtime::Role::{self, Auditor, Backend, Lessee, Operator, Participant, Planner};
use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

const PUBLIC: &[Role] = &[];
const OPERATORS: &[Role] = &[Operator];
const PARTICIPANTS: &[Role] = &[Participant];
const OPERATORS_AND_PARTICIPANTS: &[Role] = &[Operator, Participant];
const SUBMITTERS: &[Role] = &[Backend, Operator];
const LESSEES: &[Role] = &[Lessee, Operator];
const AUDITORS: &[Role] = &[Auditor, Operator];
const READERS: &[Role] = &[Auditor, Backend, Operator];
const READERS_AND_PLANNERS: &[Role] = &[Auditor, Backend, Operator, Planner];

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumIter, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs, reason = "each is described once, in the server's table of routes")]
pub enum Verb {
    Live,
    Ready,
    GetRoot,
    GetUi,
    GetUiFile,
    GetOpenapi,
    GetMetrics,
    GetAuditLog,
    ListRanges,
    GetStatus,
    GetSnapshot,
    GetSummary,
    GetManifest,
    GetEnvelope,
    GetVariables,
    GetAudit,
    GetProgress,
    ListOperations,
    ListCheckpoints,
    GetBriefings,
    Plan,
    Authorize,
    SubmitProvisioning,
    SubmitOrchestration,
    SubmitEvaluation,
    GetOperation,
    Follow,
    Cancel,
    Resolve,
    Verify,
    Report,
    Destroy,
    Stop,
    Start,
    Restart,
    Replace,
    Checkpoint,
    ForgetCheckpoint,
    Reset,
    Fork,
    Exec,
    OpenTerminal,
    PutFiles,
    GetFiles,
    GetLogs,
    StartRun,
    CancelRun,
    ListRuns,
    GetRun,
    GetRunLog,
    FindImages,
    ObtainImage,
    SaveImage,
    ListPools,
    GetPool,
    CreatePool,
    DestroyPool,
    ListSources,
    GetPoolVariables,
    Heartbeat,
    GrowPool,
    KeepPool,
    Lease,
    RenewLease,
    ReturnLease,
    GetEvidence,
    CheckpointCopy,
    ResetCopy,
    ForkCopy,
    ListSeats,
    AddSeat,
    CreateLink,
    RemoveSeat,
    GetParticipation,
    ResetOwnRange,
}

/// What a token must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The range that the request names.
    Range,
    /// The pool that the request names.
    Pool,
    /// All ranges.
    EveryRange,
    /// Nothing. The answer leaves out what the token does not reach.
    Server,
}

/// Who may use a [`Verb`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// A token needs one of them. With none, no token is needed.
    pub roles: &'static [Role],
    /// What the token must reach.
    pub scope: Scope,
    /// Whether each use goes into the audit log.
    pub audited: bool,
    /// Whether the holder of a lease may use it on the leased copy.
    pub leasable: bool,
}

impl Rule {
    /// The roles that will do, for a request that comes `through_a_lease` or not.
    pub fn roles_for(self, through_a_lease: bool) -> Vec<Role> {
        let mut roles = self.roles.to_vec();
        if self.leasable && through_a_lease {
            roles.push(Lessee);
        }
        roles
    }
}

impl Verb {
    /// Every verb.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    /// Its action in the audit log, its label in metrics, and its id in the OpenAPI document.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Who may use it.
    pub fn rule(self) -> Rule {
        use Scope::{EveryRange, Pool, Range, Server};
        use Verb::*;
        let read = |roles, scope| Rule { roles, scope, audited: false, leasable: false };
        let audited = |roles, scope| Rule { audited: true, ..read(roles, scope) };
        let leasable = |rule| Rule { leasable: true, ..rule };
        match self {
            Live | Ready => read(PUBLIC, Range),
            GetRoot | GetUi | GetUiFile | GetOpenapi => read(PUBLIC, Server),
            GetMetrics | GetAuditLog => read(AUDITORS, EveryRange),
            ListRanges => read(READERS_AND_PLANNERS, Server),
            GetStatus | GetBriefings | ListRuns | GetRun => leasable(read(READERS, Range)),
            GetSnapshot | GetManifest | GetEnvelope => read(READERS_AND_PLANNERS, Range),
            // A log begins with the whole exercise, answers included.
            GetSummary | GetOperation | ListCheckpoints | GetRunLog => read(READERS, Range),
            GetAudit | GetProgress | ListOperations => read(AUDITORS, Range),
            Follow => read(SUBMITTERS, Range),
            Plan => audited(&[Operator, Planner], Range),
            Authorize => audited(&[Planner], Range),
            SubmitProvisioning | SubmitOrchestration | SubmitEvaluation | Cancel => {
                audited(SUBMITTERS, Range)
            }
            Verify | Report => audited(AUDITORS, Range),
            GetVariables | Resolve | Destroy | Restart | Replace | Checkpoint
            | ForgetCheckpoint | Reset | Fork => audited(OPERATORS, Range),
            Stop | Start => audited(OPERATORS, Range),
            Exec => leasable(audited(OPERATORS_AND_PARTICIPANTS, Range)),
            OpenTerminal => audited(OPERATORS_AND_PARTICIPANTS, Range),
            // The agent copies as root, so a participant may not.
            PutFiles | GetFiles | GetLogs | StartRun | CancelRun => {
                leasable(audited(OPERATORS, Range))
            }
            FindImages => read(&[Operator, Planner], Range),
            ObtainImage | SaveImage => audited(OPERATORS, EveryRange),
            ListPools => read(AUDITORS, Server),
            GetPool => read(AUDITORS, Pool),
            CreatePool | DestroyPool | ListSources | GetPoolVariables | Heartbeat | GrowPool
            | KeepPool => audited(OPERATORS, Pool),
            Lease | RenewLease | ReturnLease | CheckpointCopy | ResetCopy | ForkCopy => {
                audited(LESSEES, Pool)
            }
            GetEvidence => read(LESSEES, Pool),
            ListSeats => read(AUDITORS, Server),
            AddSeat | CreateLink | RemoveSeat => audited(OPERATORS, Range),
            GetParticipation => read(PARTICIPANTS, Server),
            ResetOwnRange => audited(PARTICIPANTS, Range),
        }
    }

    /// The domain of the operation that it journals.
    pub fn domain(self) -> RuntimeDomain {
        match self {
            Self::SubmitEvaluation => RuntimeDomain::Evaluation,
            Self::SubmitOrchestration => RuntimeDomain::Orchestration,
            _ => RuntimeDomain::Provisioning,
        }
    }
}
