//! What a leased copy is, and what was observed of it, for the log of whoever uses it.

use std::collections::BTreeMap;

use plumbline_contracts::{Digest, InstanceName, RangeName};
use plumbline_report::Digests;
use plumbline_runtime::pool::{LeasedCopy, Passed};
use plumbline_runtime::{Error, Runtime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InstanceView, RangeView};

/// What the store says of a leased copy. The digests are those of an attestation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Evidence {
    /// The version of the plumbline that answers.
    pub version: String,
    /// The copy.
    pub range: RangeName,
    /// The backend that it was built with.
    pub backend: String,
    /// That backend's mode.
    pub mode: String,
    /// Whether no machine runs.
    pub simulation: bool,
    /// The envelope that it was admitted under.
    pub envelope: Digest,
    /// Its scenario as it compiles, which is the same in every copy.
    pub scenario: Digest,
    /// The last provisioning plan that was committed to it.
    pub plan: Option<Digest>,
    /// Its accepted state.
    pub snapshot: Digest,
    /// Its images, its source files and keyed fingerprints of its secrets, together.
    pub inputs: Digest,
    /// Each machine's image.
    pub machines: BTreeMap<InstanceName, ImageEvidence>,
    /// The last verification that it passed.
    pub verification: Option<Passed>,
    /// Whether its last observation found drift.
    pub drifted: bool,
    /// Whether a user has had access to its machines. A lease counts as that.
    pub entered: bool,
    /// Whether it was forked from another copy, and so shares that one's keys and values.
    pub fork: bool,
}

/// The image of one machine. An appliance has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ImageEvidence {
    /// Its name.
    pub image_name: Option<String>,
    /// Its digest.
    pub image: Option<Digest>,
}

impl Evidence {
    /// The evidence for `copy`, which is one of `runtime`'s.
    pub(crate) async fn of(runtime: &Runtime, copy: LeasedCopy) -> Result<Self, Error> {
        let view = RangeView::of(runtime, copy.record).await?;
        let accepted = runtime.accepted(&view.range).await?;
        let digests = Digests::stored(runtime, &view.range, &accepted).await?;
        let machines = accepted.blueprint()?.instances.values().map(InstanceView::of);
        let machines = machines
            .map(|it| (it.name, ImageEvidence { image_name: it.image_name, image: it.image }));
        Ok(Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            range: view.range,
            backend: view.backend,
            mode: view.mode,
            simulation: view.simulation,
            envelope: digests.envelope,
            scenario: digests.scenario,
            plan: digests.plan,
            snapshot: digests.snapshot,
            inputs: digests.inputs,
            machines: machines.collect(),
            verification: copy.passed,
            drifted: view.verification.is_some_and(|last| !last.failed.is_empty()),
            entered: view.entered,
            fork: view.fork_of.is_some(),
        })
    }
}
