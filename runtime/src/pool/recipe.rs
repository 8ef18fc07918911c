//! All that it takes to build one more copy: the plan, the source files that it names, and the operator's secrets.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use plumbline_contracts::{Plan, RuntimeDomain, Secret};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::{Error, Materials, OperatorSecrets, named_sources};

/// The operator's secrets that a plan has asked for, by reference.
pub(super) type Found = Arc<Mutex<BTreeMap<String, String>>>;

/// As bytes it is its head, as one line of JSON, and then each file in the head's order.
pub(super) struct Recipe {
    head: Head,
    contents: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    plan: Box<RawValue>,
    secrets: BTreeMap<String, String>,
    /// Each file's length and whether it may be run. A folder has neither.
    sources: BTreeMap<String, Option<(usize, bool)>>,
}

/// `materials`, changed so that each secret that they find is noted.
pub(super) fn recording(materials: &Materials) -> (Materials, Found) {
    let (mut materials, found) = (materials.clone(), Found::default());
    let noted = Arc::clone(&found);
    materials.operator_secrets = materials.operator_secrets.map(|find| -> OperatorSecrets {
        Arc::new(move |reference| {
            let secret = find(reference)?;
            let mut noted = noted.lock().unwrap_or_else(PoisonError::into_inner);
            noted.insert(reference.to_owned(), secret.expose().to_owned());
            Ok(secret)
        })
    });
    (materials, found)
}

impl Recipe {
    pub(super) fn gather(plan: &Plan, folder: Option<&Path>, found: &Found) -> Result<Self, Error> {
        let named = folder.map(|folder| named_sources(plan.resources(), folder)).transpose()?;
        let (mut sources, mut contents) = (BTreeMap::new(), Vec::new());
        for (name, file) in named.into_iter().flatten() {
            let mut entry = None;
            if let Some((path, executable)) = file {
                let bytes = fs::read(&path).map_err(Error::file(&path))?;
                entry = Some((bytes.len(), executable));
                contents.extend(bytes);
            }
            sources.insert(name, entry);
        }
        let plan = to_raw_value(plan).map_err(|error| Error::Contract(error.into()))?;
        let secrets = found.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(Self { head: Head { plan, secrets, sources }, contents })
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        let head = serde_json::to_vec(&self.head).expect("plain data can be written");
        [&head[..], b"\n", &self.contents].concat()
    }

    pub(super) fn from_bytes(mut bytes: Vec<u8>) -> Option<Self> {
        let contents = bytes.split_off(bytes.iter().position(|&byte| byte == b'\n')? + 1);
        Some(Self { head: serde_json::from_slice(&bytes).ok()?, contents })
    }

    /// The plan and its materials, whose files it writes into `folder`.
    pub(super) fn unpack(self, folder: &Path) -> Result<(Plan, Materials), Error> {
        let plan = Plan::from_json(RuntimeDomain::Provisioning, self.head.plan.get().as_bytes())?;
        self.write_sources(folder).map_err(Error::file(folder))?;
        let secrets = self.head.secrets;
        let find = move |reference: &str| {
            let secret = secrets.get(reference).map(Secret::new);
            secret.ok_or_else(|| io::Error::other("it was not there when the pool was made"))
        };
        let materials =
            Materials { folder: Some(folder.to_owned()), operator_secrets: Some(Arc::new(find)) };
        Ok((plan, materials))
    }

    fn write_sources(&self, folder: &Path) -> io::Result<()> {
        let mut rest = &self.contents[..];
        for (name, entry) in &self.head.sources {
            let path = folder.join(name);
            let Some((length, executable)) = *entry else {
                fs::create_dir_all(path)?;
                continue;
            };
            let bytes = rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let mode = if executable { 0o700 } else { 0o600 };
            File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(bytes)?;
        }
        Ok(())
    }
}
