//! A whole backend, on the runtime and the rungs below it. Each node is a folder, and holds its files.
//!
//! Run it with `cargo run -p third-party-backend --example folders`. It needs no privilege.

mod tree;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::envelope::{Configuration, Disclosure};
use plumbline_contracts::observed::{
    GuestFacts, InstanceFacts, Observations, Observed, PowerState,
};
use plumbline_contracts::{Concern, ContractError, Envelope, InstanceName, Strength};
use plumbline_projection::Blueprint;
use plumbline_runtime::{Backend, BackendError, Context, Ending, Survey, async_trait};

const SUBSTRATE: &str = "x-example:folder";

/// Keeps each range in a folder under one root.
pub struct Folders {
    root: PathBuf,
    envelope: Envelope,
}

impl Folders {
    /// The envelope claims nodes and files alone, so admission refuses a plan that needs anything else.
    pub fn new(root: impl Into<PathBuf>) -> Result<Self, ContractError> {
        let mut configuration = Configuration::new("folders", "none", "none");
        configuration.supported_node_types = vec!["compute".to_owned()];
        configuration.supported_content_types = vec!["file".to_owned()];
        let claims = Concern::ALL.iter().map(|&concern| match concern {
            Concern::ComputeSubstrate | Concern::Topology | Concern::ContentPlacement => {
                Disclosure::realized(concern, Strength::Driver, SUBSTRATE)
            }
            _ => Disclosure::unsupported(concern),
        });
        let envelope = Envelope::seal("example.folders.v1", configuration, claims.collect())?;
        Ok(Self { root: root.into(), envelope })
    }

    fn folder(&self, context: &Context) -> PathBuf {
        self.root.join(context.range.as_str())
    }

    /// Reports what is on the disk, planned or not. The survey supplies no answer but its challenge.
    fn look(&self, context: &Context, survey: &Survey) -> io::Result<Observations> {
        let mut instances = Vec::new();
        let mut seen = Observations::default();
        for folder in tree::list(&self.folder(context))? {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let Ok(name) = InstanceName::new(&name) else {
                seen.strays.push(name.into_owned());
                continue;
            };
            let mut inside = GuestFacts::default();
            inside.challenge = Some(survey.challenge.clone());
            inside.files = tree::read(&folder)?;
            let mut facts = InstanceFacts::default();
            facts.machine.power = reported(PowerState::Running);
            facts.machine.substrate = reported(SUBSTRATE.to_owned());
            facts.machine.macs = reported([].into());
            facts.guest = reported(inside);
            instances.push((name, facts));
        }
        seen.challenge = Some(survey.challenge.clone());
        seen.fabric = Observed::Absent(Strength::Driver);
        seen.instances = reported(instances.into_iter().collect());
        Ok(seen)
    }
}

#[async_trait]
impl Backend for Folders {
    fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        let folder = self.folder(context);
        tree::write(&folder, plan, &context.blobs).map_err(failed("write the range"))?;
        Ok(Proposal::of(plan))
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        self.look(context, survey).map_err(failed("read the range"))
    }

    /// All that a node holds follows from its plan, so nothing was set aside that would have to come back.
    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        _ending: Ending,
    ) -> Result<(), BackendError> {
        tree::sweep(&self.folder(context), accepted).map_err(failed("clean up the range"))
    }
}

fn reported<T>(value: T) -> Observed<T> {
    Observed::Value(value, Strength::Driver)
}

fn failed(task: &str) -> impl FnOnce(io::Error) -> BackendError {
    move |cause| BackendError::caused(format!("cannot {task}"), cause)
}
