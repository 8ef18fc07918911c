//! Brings about the entries of a node's inventory, and reads them back. An entry that leaves the plan stays as it is.

mod files;
mod people;
mod sockets;
mod units;

pub(crate) use files::{access_at, paths};
pub(crate) use people::stated_of;
pub(crate) use units::set_units;

use crate::failure::{Context, Result};
use crate::ids::FreeIds;
use crate::packages;
use crate::state::Pass;
use crate::users::Users;
use crate::wire::{Entry, InventorySurvey, SeenInventory};

/// Makes the groups and the users that no package is to make.
pub(crate) fn prepare(entries: &[&Entry], free: &FreeIds, pass: &mut Pass) -> Result {
    people::ensure(entries, |is_of_a_package| !is_of_a_package, free, pass)
}

/// Does all but the units, once the accounts, packages and files are there.
pub(crate) fn finish(entries: &[&Entry], free: &FreeIds, pass: &mut Pass) -> Result {
    people::ensure(entries, |_| true, free, pass)?;
    for entry in entries {
        match entry {
            Entry::Group(group) => {
                people::add_members(group, pass).context(format_args!("group {}", group.name))?;
            }
            Entry::Path(it) => files::ensure(it, &mut pass.changes).context(&it.path)?,
            Entry::User(_) | Entry::Unit(_) => {}
        }
    }
    Ok(())
}

pub(crate) fn see(survey: &InventorySurvey, users: &Users) -> Result<SeenInventory> {
    let path =
        |path: &String| Ok((path.clone(), files::see(path, survey.digests.contains(path), users)?));
    Ok(SeenInventory {
        package_manager: packages::manager().map(str::to_owned),
        paths: survey.paths.iter().map(path).collect::<Result<_>>()?,
        users: survey.users.iter().map(|it| (it.clone(), people::see_user(it, users))).collect(),
        groups: survey.groups.iter().map(|it| (it.clone(), people::see_group(it, users))).collect(),
        units: survey
            .units
            .iter()
            .map(|it| (it.clone(), units::see(it).map_err(|it| it.0)))
            .collect(),
        sockets: sockets::bound(&survey.ports)?,
        unix_sockets: sockets::listening_at(&survey.unix_sockets)?,
        statuses: sockets::statuses(&survey.routes)?,
    })
}
