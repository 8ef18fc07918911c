//! What the simulation holds, found from its folder alone.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use plumbline_contracts::{RangeName, StateId};
use plumbline_node::files::optional;
use plumbline_runtime::{BackendError, Ending, Holding, LeftoverFinder, async_trait};

use super::InProcess;
use super::simulated::{SET_ASIDE, SimulatedHost, UNFINISHED};

/// How every host's file starts.
const OPENING: &[u8] = br#"{"format":"plumbline-simulation/"#;

/// Whether the file is a host, or as much of one as was written before a crash.
fn is_ours(path: &Path) -> bool {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("json" | SET_ASIDE) => path.exists() && SimulatedHost::load(path).is_ok(),
        Some(UNFINISHED) => fs::read(path)
            .is_ok_and(|bytes| bytes.starts_with(OPENING) || OPENING.starts_with(&bytes)),
        _ => false,
    }
}

fn names_in(folder: &Path) -> io::Result<BTreeSet<RangeName>> {
    let mut names = BTreeSet::new();
    for entry in optional(fs::read_dir(folder))?.into_iter().flatten() {
        let path = entry?.path();
        let name = path.file_stem().and_then(|stem| stem.to_str()?.parse::<RangeName>().ok());
        if let Some(name) = name
            && is_ours(&path)
        {
            names.insert(name);
        }
    }
    Ok(names)
}

#[async_trait]
impl LeftoverFinder for InProcess {
    async fn holdings(
        &self,
        _: &StateId,
        live: &[RangeName],
    ) -> Result<Vec<Holding>, BackendError> {
        let names = names_in(&self.folder).map_err(|cause| {
            BackendError::caused(format!("cannot list {}", self.folder.display()), cause)
        })?;
        let mut holdings = Vec::new();
        for name in names.into_iter().filter(|name| !live.contains(name)) {
            let path = self.folder.join(format!("{name}.json"));
            // Somebody else's file has the name, so what lies beside it is left too.
            let Ok(host) = SimulatedHost::load(&path) else { continue };
            let holding = |part: String| Holding::new(Some(name.clone()), path.clone(), vec![part]);
            let retained: Vec<_> = host.volumes.iter().filter(|(_, retained)| **retained).collect();
            if host.switches.len() + host.machines.len() + host.volumes.len() > retained.len()
                || [SET_ASIDE, UNFINISHED].iter().any(|kind| path.with_extension(kind).exists())
            {
                holdings.push(holding("simulated host".to_owned()));
            }
            for (address, _) in retained {
                let mut volume = holding("simulated volume".to_owned());
                volume.retained = Some(volume_name(address.as_str()).to_owned());
                holdings.push(volume);
            }
        }
        Ok(holdings)
    }

    async fn release(&self, Holding { path, retained, .. }: &Holding) -> Result<(), BackendError> {
        let mut host = SimulatedHost::load(path)?;
        match retained {
            Some(name) => host.volumes.retain(|address, _| volume_name(address.as_str()) != name),
            None => {
                SimulatedHost::settle(path, Ending::Committed)?;
                host.sweep(&Default::default());
            }
        }
        host.save(path)
    }
}

fn volume_name(address: &str) -> &str {
    address.strip_prefix("provision.persistent-volume.").unwrap_or(address)
}
