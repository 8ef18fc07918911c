//! What the backend holds for a state folder, found with no help from the store, whose identity may be lost.
//!
//! A range's folder is named by a hash of its owner, and so is known by the tag on each of its domains.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use plumbline_contracts::{RangeName, StateId};
use plumbline_node::Volumes;
use plumbline_runtime::{BackendError, Holding, LeftoverFinder, async_trait};

use crate::Libvirt;
use crate::config::Config;
use crate::daemon::Daemon;
use crate::domain::DomainFacts;
use crate::error::Result;
use crate::host::{Host, blocking};
use crate::range::{self, Abandoned, DISKS};
use crate::{files, programs};

#[async_trait]
impl LeftoverFinder for Libvirt {
    async fn holdings(
        &self,
        state: &StateId,
        live: &[RangeName],
    ) -> Result<Vec<Holding>, BackendError> {
        let (host, state, live) = (Arc::clone(&self.host), state.clone(), live.to_vec());
        Ok(blocking(move || holdings(&host.state, &state, &live)).await?)
    }

    async fn release(&self, holding: &Holding) -> Result<(), BackendError> {
        let (host, holding) = (Arc::clone(&self.host), holding.clone());
        Ok(blocking(move || release(&host.state, &holding)).await?)
    }
}

/// The libvirt that `connect` names, or the embedded one, whatever this backend's own settings say.
fn host_of(folder: &Path, connect: Option<String>) -> Result<Host> {
    Host::new(folder, Config { connect, ..Config::default() })
}

fn holdings(folder: &Path, state: &StateId, live: &[RangeName]) -> Result<Vec<Holding>> {
    let daemon = Daemon::new(folder);
    let has_id = |name: &RangeName, id: &str| range::id_of(state.as_str(), name.as_str()) == id;
    let mut ranges: BTreeMap<_, _> = Abandoned::folders(&daemon.ranges())?
        .into_iter()
        .map(|range| (range.id.clone(), range))
        .collect();
    // A domain of the embedded libvirt is this state folder's, even if its range's folder is gone.
    for domain in host_of(folder, None)?.tagged_domains()? {
        let range = Abandoned::owning(&daemon.ranges(), &domain.owner);
        ranges.entry(range.id.clone()).or_insert(range);
    }
    let mut holdings = Vec::new();
    if ranges.is_empty() && daemon.is_recorded() {
        holdings.push(Holding::new(None, daemon.ranges(), vec!["embedded libvirt".to_owned()]));
    }
    for range in ranges.values().filter(|range| !live.iter().any(|name| has_id(name, &range.id))) {
        let mut parts = range.parts()?;
        let domains = domains_of(&host_of(folder, range.connect.clone())?, range)?;
        parts.extend(
            domains.iter().map(|domain| format!("running machine {}", domain.owner.instance)),
        );
        let mut holding = Holding::new(range.name.clone(), range.folder.clone(), parts);
        holding.running = !domains.is_empty();
        holding.disowned = range.name.as_ref().is_some_and(|name| !has_id(name, &range.id));
        holdings.push(holding);
    }
    holdings.extend(Volumes::holdings(folder, DISKS)?);
    Ok(holdings)
}

fn domains_of(host: &Host, range: &Abandoned) -> Result<Vec<DomainFacts>> {
    let mut domains = host.tagged_domains()?;
    domains.retain(|domain| range::id_of(&domain.owner.state, &domain.owner.range) == range.id);
    Ok(domains)
}

fn release(folder: &Path, holding: &Holding) -> Result<()> {
    programs::require_root("the libvirt backend")?;
    let ranges = Daemon::new(folder).ranges();
    if !holding.path.starts_with(&ranges) {
        return Volumes::release(folder, DISKS, &holding.path);
    }
    // With no name there was no lock to take, so a range may have moved in since the folder was listed.
    if let Some(range) =
        Abandoned::at(&holding.path)?.filter(|it| it.name.is_none() || it.name == holding.range)
    {
        let host = host_of(folder, range.connect.clone())?;
        for domain in domains_of(&host, &range)? {
            host.pull_the_plug(&domain)?;
        }
        range.fabric().destroy()?;
        files::remove(&range.folder)?;
    }
    host_of(folder, None)?.stop_daemon_if_unused()
}
