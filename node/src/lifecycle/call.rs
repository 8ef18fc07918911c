//! One call on one range, and how it reaches the range's daemon.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{BackendError, Context, Progress, Stage};

use super::found::Found;
use crate::blocking::blocking;
use crate::daemon::Endpoint;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::layout::RangeRecord;
use crate::range::Range;

pub(crate) struct Call<'a, D: Driver> {
    pub(crate) driver: &'a D,
    pub(crate) context: &'a Context,
    pub(crate) range: Range<D::Folder>,
}

type Listed<D> = (<D as Driver>::Connection, Vec<<D as Driver>::Machine>);

impl<'a, D: Driver> Call<'a, D> {
    pub(super) fn address(&self) -> Option<&str> {
        self.driver.settings().address.as_deref()
    }

    pub(super) fn report(&self, instance: &InstanceName, stage: Stage) {
        self.context.monitor.report(Progress::Instance(instance.clone(), stage));
    }

    pub(super) fn say(&self, message: impl Into<String>) {
        self.context.monitor.report(Progress::Message(message.into()));
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&D, &Range<D::Folder>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let driver = self.driver.clone();
        let range = self.range.clone();
        blocking(move || work(&driver, &range)).await
    }

    /// Makes the range's folder, and records that it uses the images of `blueprints`.
    pub(super) async fn record(&self, blueprints: &[&Arc<Blueprint>]) -> Result<()> {
        let blueprints: Vec<_> = blueprints.iter().copied().cloned().collect();
        self.blocking(move |driver, range| {
            require_same_daemon(driver, range)?;
            driver.record_range(range, &Vec::from_iter(blueprints.iter().map(Arc::as_ref)))
        })
        .await
    }

    /// The range's machines. It starts nothing: where the embedded daemon does not run, neither do they.
    pub(super) async fn find(&self) -> Result<Option<Found<D::Machines>>> {
        let listed = self.driver.find(self.address(), Some(&self.range.id)).await?;
        Ok(listed.map(|listed| self.found(listed)))
    }

    /// The range's machines, with the daemon started if need be. The range must have its folder already.
    pub(super) async fn start_daemon(&self) -> Result<Found<D::Machines>> {
        self.range.set_idle(false)?;
        Ok(self.found(start_and_list(self.driver, self.address(), &self.range.id).await?))
    }

    /// The same handle, with no machine listed.
    pub(super) async fn connect(&self) -> Result<D::Machines> {
        let connection = start_and_connect(self.driver, self.address()).await?;
        Ok(self.driver.machines(connection, &self.range, &self.context.monitor))
    }

    /// All machines of the range that there may be to remove, running or not.
    pub(super) async fn find_all(&self) -> Result<Option<Found<D::Machines>>> {
        if self.is_gone() {
            return Ok(None);
        }
        self.range.set_idle(false)?;
        let Range { folder, id, .. } = &self.range;
        let listed = list_all(self.driver, self.address(), folder, id).await?;
        Ok(listed.map(|listed| self.found(listed)))
    }

    /// Whether the daemon need not be asked: the range's folder is made before its machines, and removed after.
    pub(super) fn is_gone(&self) -> bool {
        D::KEEPS_STOPPED_MACHINES && !self.range.folder.exists()
    }

    fn found(&self, (connection, list): Listed<D>) -> Found<D::Machines> {
        let machines = self.driver.machines(connection, &self.range, &self.context.monitor);
        Found { machines, list }
    }

    /// Takes `step` for every instance at once, and lets each one finish whatever becomes of the others.
    pub(super) async fn each<'i, T, F: Future<Output = Result<T>>>(
        &self,
        wanted: &'i Blueprint,
        verb: &str,
        step: impl Fn(&'i Instance) -> F,
    ) -> Result<Vec<T>, BackendError> {
        self.each_of(&Vec::from_iter(wanted.instances.values()), verb, step).await
    }

    /// The same for some instances.
    pub(super) async fn each_of<'i, T, F: Future<Output = Result<T>>>(
        &self,
        instances: &[&'i Instance],
        verb: &str,
        step: impl Fn(&'i Instance) -> F,
    ) -> Result<Vec<T>, BackendError> {
        if self.context.monitor.is_cancelled() {
            return Err(BackendError::cancelled());
        }
        let steps: Vec<F> = instances.iter().copied().map(step).collect();
        let outcomes = join_all(steps).await;
        first_failure(verb, instances.iter().copied(), outcomes)
    }
}

/// The outcomes of all `instances`, or the failure that says most: a cancellation says least.
pub(super) fn first_failure<'i, T>(
    verb: &str,
    instances: impl Iterator<Item = &'i Instance>,
    outcomes: Vec<Result<T>>,
) -> Result<Vec<T>, BackendError> {
    let count = outcomes.len();
    let mut values = Vec::new();
    for (instance, outcome) in instances.zip(outcomes) {
        match outcome {
            Ok(value) => values.push(value),
            Err(Error::Cancelled) => {}
            Err(error) => {
                let message = format!("cannot {verb} {}", instance.name);
                return Err(error.explaining(message).at(&instance.node.address));
            }
        }
    }
    if values.len() < count { Err(BackendError::cancelled()) } else { Ok(values) }
}

/// A range's machines stay with the daemon that it was built on.
pub(super) fn require_same_daemon<D: Driver>(driver: &D, range: &Range<D::Folder>) -> Result<()> {
    let Some(record) = RangeRecord::of(&range.folder)? else { return Ok(()) };
    if record.address == driver.settings().address {
        return Ok(());
    }
    let home = record.address.unwrap_or_else(|| format!("the embedded {}", driver.daemon().name));
    let problem = format!("range {} runs on {home}, and cannot move", range.name);
    Err(Error::refused(problem, "keep that setting, or destroy the range first"))
}

/// The machines of the range in `folder`, with the daemon started if it may hold stopped ones.
pub(super) async fn list_all<D: Driver>(
    driver: &D,
    address: Option<&str>,
    folder: &Path,
    id: &str,
) -> Result<Option<Listed<D>>> {
    if D::KEEPS_STOPPED_MACHINES && !Range::<D::Folder>::machines_in(folder)?.is_empty() {
        return start_and_list(driver, address, id).await.map(Some);
    }
    driver.find(address, Some(id)).await
}

async fn start_and_list<D: Driver>(
    driver: &D,
    address: Option<&str>,
    id: &str,
) -> Result<Listed<D>> {
    let connection = start_and_connect(driver, address).await?;
    let machines = driver.list(&connection, Some(id)).await?;
    Ok((connection, machines))
}

async fn start_and_connect<D: Driver>(driver: &D, address: Option<&str>) -> Result<D::Connection> {
    let endpoint = match address {
        Some(address) => Endpoint::System(address.to_owned()),
        None => {
            let driver = driver.clone();
            Endpoint::Embedded(blocking(move || driver.start_daemon()).await?)
        }
    };
    driver.connect(&endpoint).await
}

pub(super) async fn stop_daemon_if_unused(driver: &impl Driver) -> Result<()> {
    if driver.daemon().is_needed()? { Ok(()) } else { driver.stop_daemon().await }
}
