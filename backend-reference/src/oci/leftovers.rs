//! What the driver holds for a state folder, found with no help from the store, whose identity may be lost.

use std::collections::BTreeMap;
use std::path::Path;

use plumbline_contracts::{RangeName, StateId};
use plumbline_node::error::Result;
use plumbline_node::{Volumes, blocking, files, names};
use plumbline_runtime::{BackendError, Holding, LeftoverFinder, async_trait};

use super::container::Container;
use super::range::{self, FOLDERS, Record};
use super::{Host, Oci, OciConfig, images, require_root};

#[async_trait]
impl LeftoverFinder for Oci {
    async fn holdings(
        &self,
        state: &StateId,
        live: &[RangeName],
    ) -> Result<Vec<Holding>, BackendError> {
        Ok(holdings(&self.host.state, state, live).await?)
    }

    async fn release(&self, holding: &Holding) -> Result<(), BackendError> {
        Ok(release(&self.host.state, holding).await?)
    }
}

/// The engine that `record` names, or the embedded one, whatever this backend's own settings say.
fn host_of(folder: &Path, record: Option<&Record>) -> Result<Host> {
    Host::new(
        folder,
        OciConfig { socket: record.and_then(|it| it.socket.clone()), ..OciConfig::default() },
    )
}

async fn holdings(folder: &Path, state: &StateId, live: &[RangeName]) -> Result<Vec<Holding>> {
    let host = host_of(folder, None)?;
    let ranges = host.service.ranges();
    let has_id = |name: &RangeName, id: &str| names::id_of(state.as_str(), name.as_str()) == id;
    let mut found = BTreeMap::new();
    for path in files::list(&ranges)?.into_iter().filter(|it| it.is_dir() && !it.is_symlink()) {
        let Some(id) = names::id_at(&path) else { continue };
        let mut parts = Vec::from_iter(
            path.join("fabric").exists().then(|| "network and its helpers".to_owned()),
        );
        let nodes = range::nodes_in(&path)?;
        parts.extend(
            nodes.iter().filter_map(|node| Some(format!("container {}", node.instance()?))),
        );
        parts.extend(parts.is_empty().then(|| "folder".to_owned()));
        let record = Record::of(&path)?;
        let mut holding =
            Holding::new(record.as_ref().map(|it| it.name.clone()), path.clone(), parts);
        if record
            .as_ref()
            .is_some_and(|it| it.socket.is_some() && !live.iter().any(|name| has_id(name, id)))
        {
            // An engine that does not answer cannot say that nothing runs.
            let containers = async {
                host_of(folder, record.as_ref())?.engine().await?.containers(Some(id)).await
            };
            holding.running = containers.await.map_or(true, |all| all.iter().any(Container::is_up));
        }
        found.insert(id.to_owned(), holding);
    }
    // A container of the embedded podman is this state folder's, even if its range's folder is gone.
    if let Some(engine) = host.running_engine().await? {
        for container in engine.containers(None).await? {
            let (name, path) = (container.range.parse().ok(), ranges.join(&container.range_id));
            let holding = || Holding::new(name, path.clone(), vec!["containers".to_owned()]);
            if names::id_at(&path) == Some(&container.range_id) {
                found.entry(container.range_id.clone()).or_insert_with(holding).running |=
                    container.is_up();
            }
        }
    }
    let mut holdings = Vec::new();
    if found.is_empty() && host.service.is_recorded() {
        holdings.push(Holding::new(None, ranges, vec!["embedded podman".to_owned()]));
    }
    for (id, mut holding) in found {
        holding.disowned = holding.range.as_ref().is_some_and(|name| !has_id(name, &id));
        holdings.extend((!live.iter().any(|name| has_id(name, &id))).then_some(holding));
    }
    holdings.extend(Volumes::holdings(folder, FOLDERS)?);
    Ok(holdings)
}

async fn release(folder: &Path, Holding { path, range, .. }: &Holding) -> Result<()> {
    require_root()?;
    let embedded = host_of(folder, None)?;
    if !path.starts_with(embedded.service.ranges()) {
        return Volumes::release(folder, FOLDERS, path);
    }
    let record = Record::of(path)?;
    // With no name there was no lock to take, so a range may have moved in since the folder was listed.
    let is_the_same = record.as_ref().is_none_or(|record| Some(&record.name) == range.as_ref());
    if let Some(id) = names::id_at(path).filter(|_| is_the_same) {
        let host = host_of(folder, record.as_ref())?;
        let engine = match range::nodes_in(path)?.is_empty() {
            true => host.running_engine().await?,
            false => Some(host.engine().await?),
        };
        if let Some(engine) = engine {
            engine.remove_all(&engine.containers(Some(id)).await?).await?;
            images::remove_layers(&engine, id, &[], &[]).await?;
        }
        let (fabric, path) = (range::fabric_in(path, id), path.clone());
        blocking(move || fabric.destroy().map_err(Into::into).and_then(|()| files::remove(&path)))
            .await?;
    }
    embedded.stop_service_if_unused().await
}
