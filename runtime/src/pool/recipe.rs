//! All that it takes to build one more copy: the plan, the source files that it names, and the operator's secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use plumbline_contracts::{Plan, RuntimeDomain, Secret};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::origin::Wanted;
use crate::{
    Admitted, Error, Materials, OperatorSecrets, SourceMember, SourceRoots, named_sources,
    share_source, write_source, write_source_link,
};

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
    /// The files among them that other users could not read.
    #[serde(default)]
    private: BTreeSet<String>,
    /// The files and folders that every user could write to.
    #[serde(default)]
    shared: BTreeSet<String>,
    /// Each link's target.
    #[serde(default)]
    links: BTreeMap<String, String>,
    #[serde(default)]
    not_executed: Vec<String>,
    #[serde(default, skip_serializing_if = "Wanted::is_empty")]
    exercise: Wanted,
}

/// `materials`, changed so that each secret that they find is noted.
pub(super) fn recording(materials: &Materials) -> (Materials, Found) {
    let mut materials = materials.clone();
    let found = Found::default();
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
    pub(super) fn gather(
        plan: &Plan,
        admitted: &Admitted,
        roots: &SourceRoots,
        found: &Found,
    ) -> Result<Self, Error> {
        let mut sources = BTreeMap::new();
        let mut writable = BTreeSet::new();
        let mut links = BTreeMap::new();
        let mut contents = Vec::new();
        let mut unreadable = BTreeSet::new();
        let exercise = admitted.origin.exercise.clone().unwrap_or_default();
        for (name, member) in named_sources(plan.resources().chain(exercise.resources()), roots)? {
            match member {
                SourceMember::Directory { shared } => {
                    writable.extend(shared.then(|| name.clone()));
                    sources.insert(name, None);
                }
                SourceMember::Link(target) => _ = links.insert(name, target),
                SourceMember::File { path, executable, private, shared } => {
                    writable.extend(shared.then(|| name.clone()));
                    let bytes = fs::read(&path).map_err(Error::file(&path))?;
                    unreadable.extend(private.then(|| name.clone()));
                    sources.insert(name, Some((bytes.len(), executable)));
                    contents.extend(bytes);
                }
            }
        }
        let plan = to_raw_value(plan).map_err(|error| Error::Contract(error.into()))?;
        let secrets = found.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(Self {
            head: Head {
                plan,
                secrets,
                sources,
                private: unreadable,
                shared: writable,
                links,
                not_executed: admitted.not_executed().to_vec(),
                exercise,
            },
            contents,
        })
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
        let mut materials = Materials {
            folder: Some(folder.to_owned()),
            operator_secrets: Some(Arc::new(find)),
            ..Materials::default()
        };
        materials.origin.not_executed = Some(self.head.not_executed);
        materials.origin.exercise = Some(self.head.exercise);
        Ok((plan, materials))
    }

    fn write_sources(&self, folder: &Path) -> io::Result<()> {
        let mut rest = &self.contents[..];
        for (name, entry) in &self.head.sources {
            let Some((length, executable)) = *entry else {
                fs::create_dir_all(folder.join(name))?;
                continue;
            };
            let bytes = rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
            write_source(folder, name, bytes, executable, self.head.private.contains(name))?;
        }
        for (name, target) in &self.head.links {
            write_source_link(folder, name, target)?;
        }
        self.head.shared.iter().try_for_each(|name| share_source(folder, name))
    }
}
