//! Finds user and group ids that nothing in the guest has.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::failure::Result;
use crate::state::State;
use crate::users::Users;
use crate::wire::Entry;
use crate::{container, first_contents, process};

pub(crate) const FIRST_ID: u32 = 1000;
/// What is below these is not the image's.
const NOT_FILES: [&str; 4] = ["/proc", "/sys", "/dev", "/.plumbline"];

/// Looks through the guest's files at most once, and only if an id is asked for.
#[derive(Default)]
pub(crate) struct FreeIds {
    owners: OnceCell<BTreeSet<u32>>,
}

impl FreeIds {
    /// The lowest id that no user and no group has, has had, or is to have.
    pub(crate) fn first(&self, state: &State) -> Result<u32> {
        let users = Users::read()?;
        let mut taken = self.owners.get_or_init(|| file_owners(state)).clone();
        taken.extend(at_work()?);
        taken.extend(users.passwd.ids().chain(users.group.ids()).map(|(_, id)| id));
        taken.extend(users.passwd.ids().filter_map(|(name, _)| Some(users.find(name)?.gid)));
        taken.extend(state.uids.values());
        taken.extend(state.identities.values().flat_map(|it| it.groups.values()));
        taken.extend(state.wanted.entries.iter().flat_map(stated_ids).flatten());
        Ok((FIRST_ID..u32::MAX).find(|id| !taken.contains(id)).unwrap_or(FIRST_ID))
    }
}

fn stated_ids(entry: &Entry) -> [Option<u32>; 2] {
    match entry {
        Entry::User(user) => [user.uid, user.group.id],
        Entry::Group(group) => [None, group.gid],
        Entry::Path(_) | Entry::Unit(_) => [None; 2],
    }
}

/// The ids that processes have, and that a container's entry point will have. They need no row in the databases.
pub(crate) fn at_work() -> Result<BTreeSet<u32>> {
    let stated = container::image_user()?.unwrap_or_default();
    let mut ids: BTreeSet<u32> = stated.split(':').filter_map(|id| id.parse().ok()).collect();
    for pid in process::all() {
        let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        for line in String::from_utf8_lossy(&status).lines() {
            if let Some(("Uid" | "Gid" | "Groups", numbers)) = line.split_once(':') {
                ids.extend(numbers.split_whitespace().filter_map(|id| id.parse::<u32>().ok()));
            }
        }
    }
    Ok(ids)
}

/// The owner and the group of every file.
///
/// What is on a volume may be the work of the plan's own accounts on an earlier disk, and they must get the same
/// ids again. So there, only the owners of their homes and of what came from the image count.
fn file_owners(state: &State) -> BTreeSet<u32> {
    let plan = &state.wanted;
    let volumes = plan.volumes.iter().filter_map(|volume| fs::canonicalize(&volume.path).ok());
    let skipped: BTreeSet<_> = volumes.chain(NOT_FILES.map(PathBuf::from)).collect();
    let homes = plan.accounts.iter().filter_map(|it| fs::metadata(it.home_or_usual()).ok());
    let mut owners: BTreeSet<_> = homes.map(|home| home.uid()).collect();
    owners.extend(
        plan.volumes.iter().flat_map(|it| first_contents::nameless_owners(it.path.as_ref())),
    );
    let mut waiting = vec![Path::new("/").to_owned()];
    while let Some(folder) = waiting.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            if found.is_dir() {
                if skipped.contains(&entry.path()) {
                    continue;
                }
                waiting.push(entry.path());
            }
            owners.extend([found.uid(), found.gid()]);
        }
    }
    owners
}
