//! A backend with a store of its own, driven as the command line drives it.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use plumbline_admission::{CheckResults, Stored};
use plumbline_contracts::observed::Observed;
use plumbline_contracts::{Envelope, Plan, RangeName};
use plumbline_runtime::{
    Backend, Binding, Command, Context, Draft, Materials, Monitor, Options, Progress, Range,
    Runtime, Stage, Streams, Survey, causes,
};
use plumbline_store::SqlStore;
use serde_json::Value;

use crate::outcome::{Case, Failure};
use crate::scenario::{FIRST, FORK, RANGE};

/// Why a case failed.
pub(crate) struct Reason {
    pub(crate) text: String,
    /// The case that the check belongs to, if not the one during which it was made.
    case: Option<Case>,
}

impl Reason {
    fn new(text: impl std::fmt::Display) -> Self {
        Self { text: text.to_string(), case: None }
    }

    pub(crate) fn of(self, case: Case) -> Self {
        Self { case: self.case.or(Some(case)), ..self }
    }

    pub(crate) fn into_failure(self, during: Case) -> Failure {
        Failure { case: self.case.unwrap_or(during), reason: self.text }
    }
}

pub(crate) type Result<T = (), E = Reason> = std::result::Result<T, E>;

impl<E: std::error::Error + 'static> From<E> for Reason {
    fn from(error: E) -> Self {
        Self::new(causes(&error))
    }
}

pub(crate) fn require(holds: bool, otherwise: impl std::fmt::Display) -> Result {
    if holds { Ok(()) } else { Err(Reason::new(otherwise)) }
}

/// What an apply set out to do, and did.
pub(crate) struct Applied {
    pub(crate) changes: usize,
    pub(crate) repairs: usize,
    /// The instances that the backend said it was starting.
    pub(crate) booted: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Lab {
    runtime: Runtime,
    pub(crate) binding: Binding,
    name: RangeName,
    monitor: Monitor,
    booted: Arc<Mutex<Vec<String>>>,
}

impl Lab {
    pub(crate) async fn open(backend: Arc<dyn Backend>, folder: &Path) -> Result<Self> {
        let store = Arc::new(SqlStore::open(folder).await?);
        let booted = Arc::<Mutex<Vec<String>>>::default();
        let heard = Arc::clone(&booted);
        let monitor = Monitor::new(move |progress| {
            if let Progress::Instance(name, Stage::Booting) = progress {
                heard.lock().unwrap_or_else(PoisonError::into_inner).push(name.to_string());
            }
        });
        let runtime = Runtime::new(store, folder.join("inputs"), "conformance");
        let binding = Binding::new(backend, Value::Null)?;
        Ok(Self { runtime, binding, name: RANGE.parse()?, monitor, booted })
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.binding.backend()
    }

    pub(crate) fn envelope(&self) -> &Envelope {
        self.backend().envelope()
    }

    /// The same backend and store, for the range that is a fork of this one.
    pub(crate) fn of_the_fork(&self) -> Self {
        Self { name: FORK.parse().expect("a valid name"), ..self.clone() }
    }

    pub(crate) async fn range(&self) -> Result<Range> {
        Ok(self.runtime.open(&self.name, &self.monitor).await?)
    }

    pub(crate) async fn draft(&self, scenario: &Value) -> Result<Draft> {
        let read =
            plumbline_sdl::Reader::new().read_str("conformance.sdl.yaml", &scenario.to_string());
        let resources = read.map_err(Reason::new)?.into();
        Ok(self.range().await?.draft(&self.binding, resources, &Materials::default()).await?)
    }

    pub(crate) async fn draft_plan(&self, plan: Plan) -> Result<Draft> {
        Ok(self.range().await?.draft_plan(&self.binding, plan, &Materials::default()).await?)
    }

    pub(crate) async fn is_refused(&self, draft: Draft) -> Result<bool> {
        match self.range().await?.admit(&self.binding, draft, Options::default()).await {
            Ok(_) => Ok(false),
            Err(plumbline_runtime::Error::Refused(_)) => Ok(true),
            Err(other) => Err(other.into()),
        }
    }

    pub(crate) async fn apply(&self, scenario: &Value) -> Result<Applied> {
        self.apply_draft(self.draft(scenario).await?).await
    }

    pub(crate) async fn apply_draft(&self, draft: Draft) -> Result<Applied> {
        let mut range = self.range().await?;
        let admitted = range.admit(&self.binding, draft, Options::default()).await?;
        let changes = admitted.plan().plan().changes().count();
        let repairs = admitted.plan().repairs().len();
        range.apply(admitted).await?;
        let booted =
            std::mem::take(&mut *self.booted.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Applied { changes, repairs, booted })
    }

    pub(crate) async fn verify(&self) -> Result<CheckResults> {
        Ok(self.range().await?.verify(&self.binding).await?)
    }

    pub(crate) async fn verified(&self) -> Result<CheckResults> {
        let report = self.verify().await?;
        let failures: Vec<_> =
            report.failures().map(|it| format!("{}: {}", it.subject, it.observed)).collect();
        require(failures.is_empty(), format_args!("it does not verify: {}", failures.join("; ")))?;
        Ok(report)
    }

    pub(crate) async fn destroy_if_there(&self) -> Result {
        let mut range = self.range().await?;
        if range.record().is_some() {
            range.destroy(&self.binding).await?;
        }
        Ok(())
    }

    pub(crate) async fn stored(&self) -> Result<Stored> {
        Ok(self.runtime.accepted(&self.name).await?.stored().clone())
    }

    /// How many operations the journal holds, and whether the range exists.
    pub(crate) async fn history(&self) -> Result<(usize, bool)> {
        let store = self.runtime.store();
        Ok((store.journal(&self.name, 100).await?.len(), store.record(&self.name).await?.is_some()))
    }

    /// What the backend is told of the range. It stays good after the range has gone.
    pub(crate) async fn context(&self) -> Result<Context> {
        Ok(self.runtime.reach(&self.name, &FIRST.parse()?, false, &self.monitor).await?)
    }

    /// All that the backend says it holds for the range, in plain words.
    pub(crate) async fn holdings(&self, context: &Context) -> Result<Vec<String>> {
        let survey = Survey::new(Arc::default(), Arc::default(), [7; 16].into());
        let seen = self.backend().observe(context, &survey).await?;
        if let Observed::NotObserved(reason) = &seen.instances {
            return Err(Reason::new(format!("it cannot list its machines: {reason}")));
        }
        let instances = seen.instances.value().into_iter().flat_map(|all| all.keys());
        let networks = seen.fabric.value().into_iter().flat_map(|all| all.networks.keys());
        let volumes = seen.volumes.value().into_iter().flat_map(|all| all.keys());
        let named = instances
            .map(ToString::to_string)
            .chain(networks.chain(volumes).map(ToString::to_string));
        Ok(named.chain(seen.strays.iter().cloned()).collect())
    }

    /// What a shell script prints in the first node.
    pub(crate) async fn shell(&self, script: &str) -> Result<String> {
        self.shell_in(FIRST, script).await
    }

    pub(crate) async fn shell_in(&self, instance: &str, script: &str) -> Result<String> {
        let access = self.backend().access().ok_or_else(|| Reason::new("it has no `Access`"))?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let streams = Streams { stdin: &mut &[][..], stdout: &mut stdout, stderr: &mut stderr };
        let context = self.context().await?;
        let command = Command::new(["sh", "-c", script]);
        let status = access.exec(&context, &instance.parse()?, &command, streams).await?;
        let errors = String::from_utf8_lossy(&stderr);
        require(status == 0, format_args!("`{script}` ended with status {status}: {errors}"))?;
        Ok(String::from_utf8_lossy(&stdout).trim().to_owned())
    }
}
