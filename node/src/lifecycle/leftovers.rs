//! What a driver holds for a state folder, found with no help from the store, whose identity may be lost.
//!
//! Each range is looked for on the daemon that its own record names, whatever the driver's settings say.

use std::collections::BTreeMap;
use std::path::Path;

use plumbline_contracts::{RangeName, StateId};
use plumbline_fabric::subprocess::require_root;
use plumbline_runtime::{BackendError, Holding, LeftoverFinder, async_trait};

use super::call::{list_all, stop_daemon_if_unused};
use crate::blocking::blocking;
use crate::driver::{Driver, Machine};
use crate::error::{Error, Result};
use crate::files;
use crate::host::Host;
use crate::layout::RangeRecord;
use crate::range::{MachineFolder, Range, fabric_folder, fabric_in, id_at, range_id};
use crate::volumes::Volumes;

#[async_trait]
impl<D: Driver> LeftoverFinder for Host<D> {
    async fn holdings(
        &self,
        state: &StateId,
        live: &[RangeName],
    ) -> Result<Vec<Holding>, BackendError> {
        let driver = &self.driver;
        let state_folder = &driver.settings().state;
        let ranges = D::LAYOUT.ranges(state_folder);
        let has_id = |name: &RangeName, id: &str| range_id(state.as_str(), name.as_str()) == id;
        let is_live = |id: &str| live.iter().any(|name| has_id(name, id));
        let mut found = BTreeMap::new();
        for folder in files::list(&ranges)? {
            let Some(id) = id_at(&folder) else { continue };
            if !folder.is_dir() || folder.is_symlink() {
                continue;
            }
            let record = RangeRecord::of(&folder)?;
            let name = record.as_ref().map(|record| record.name.clone());
            let mut holding = Holding::new(name, folder.clone(), parts_of::<D>(&folder)?);
            if let Some(address) = record.and_then(|record| record.address)
                && !is_live(id)
            {
                match driver.find(Some(&address), Some(id)).await {
                    Ok(listed) => {
                        let machines = listed.iter().flat_map(|(_, machines)| machines);
                        machines.for_each(|machine| add_if_up(&mut holding, machine));
                    }
                    // A daemon that does not answer cannot say that nothing runs.
                    Err(_) => holding.running = true,
                }
            }
            found.insert(id.to_owned(), holding);
        }
        // A machine of the embedded daemon is this state folder's, even if its range's folder is gone.
        for machine in driver.find(None, None).await?.into_iter().flat_map(|(_, machines)| machines)
        {
            let id = machine.range_id();
            let folder = ranges.join(id);
            if id_at(&folder) == Some(id) {
                let name = machine.range_name().parse().ok();
                let holding =
                    Holding::new(name, folder, vec!["machines with no folder".to_owned()]);
                add_if_up(found.entry(id.to_owned()).or_insert(holding), &machine);
            }
        }

        let mut holdings = Vec::new();
        if found.is_empty() && driver.daemon().is_recorded() {
            let daemon = format!("embedded {}", driver.daemon().name);
            holdings.push(Holding::new(None, ranges, vec![daemon]));
        }
        for (id, mut holding) in found {
            if !is_live(&id) {
                holding.disowned = holding.range.as_ref().is_some_and(|name| !has_id(name, &id));
                holdings.push(holding);
            }
        }
        holdings.extend(Volumes::holdings(&D::LAYOUT.volumes(state_folder))?);
        Ok(holdings)
    }

    async fn release(&self, holding: &Holding) -> Result<(), BackendError> {
        let driver = &self.driver;
        require_root(D::NAME).map_err(Error::from)?;
        let state_folder = &driver.settings().state;
        let path = holding.path.clone();
        if !path.starts_with(D::LAYOUT.ranges(state_folder)) {
            let volumes = D::LAYOUT.volumes(state_folder);
            return Ok(blocking(move || Volumes::release(&volumes, &path)).await?);
        }
        let record = RangeRecord::of(&path)?;
        // With no name there was no lock to take, so a range may have moved in since the folder was listed.
        let is_the_same = record.as_ref().is_none_or(|it| Some(&it.name) == holding.range.as_ref());
        if is_the_same && let Some(id) = id_at(&holding.path) {
            let address = record.and_then(|record| record.address);
            if let Some((connection, machines)) =
                list_all(driver, address.as_deref(), &path, id).await?
            {
                driver.purge(&connection, id, &machines).await?;
            }
            let fabric = fabric_in(&path, id);
            blocking(move || {
                fabric.destroy()?;
                files::remove(&path)
            })
            .await?;
        }
        Ok(stop_daemon_if_unused(driver).await?)
    }
}

/// What a range's folder holds, in plain words.
fn parts_of<D: Driver>(range: &Path) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    if fabric_folder(range).exists() {
        parts.push("network and its helpers".to_owned());
    }
    for folder in Range::<D::Folder>::machines_in(range)? {
        parts.push(match folder.contents() {
            Ok(Some(contents)) => format!("{} {}", D::FILES_OF, contents.instance),
            Ok(None) | Err(_) => "unfinished machine".to_owned(),
        });
    }
    if parts.is_empty() {
        parts.push("folder".to_owned());
    }
    Ok(parts)
}

fn add_if_up(holding: &mut Holding, machine: &impl Machine) {
    if machine.is_up() {
        let name = machine.instance().map_or_else(|| machine.describe(), ToString::to_string);
        holding.parts.push(format!("running machine {name}"));
        holding.running = true;
    }
}
