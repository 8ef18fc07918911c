//! An account's ids and the owner of its home. No plan names them, so they are held to what they were when the
//! account was set up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::disk;
use crate::failure::{Context, Result};
use crate::ids::FreeIds;
use crate::state::{Pass, State};
use crate::users::{User, Users};
use crate::wire::{Identity, Plan};

fn of(name: &str, users: &Users) -> Option<Identity> {
    let user = users.find(name)?;
    let login = users.login(name)?;
    let groups = login.groups.into_iter().chain([login.primary_group]);
    let others = users.passwd.ids().filter(|(other, id)| *id == user.uid && *other != name);
    Some(Identity {
        uid: user.uid,
        gid: user.gid,
        groups: groups.filter_map(|it| Some((it.clone(), users.group.id_of(&it)?))).collect(),
        shared_with: others.map(|(other, _)| other.to_owned()).collect(),
        home_owner: folder_owner(&user.home),
        home_mode: fs::metadata(&user.home).ok().map(|found| disk::Access::of(&found).mode),
        home: user.home,
    })
}

fn folder_owner(path: impl AsRef<Path>) -> Option<u32> {
    let found = fs::metadata(path).ok()?;
    if found.is_dir() { Some(found.uid()) } else { None }
}

pub(crate) fn record<'a>(names: impl Iterator<Item = &'a str>, state: &mut State) -> Result {
    for name in names {
        state.identities.extend(of(name, &Users::read()?).map(|it| (name.to_owned(), it)));
    }
    Ok(())
}

/// Each of `names` as it was recorded, and as it is.
pub(crate) fn see(
    names: &BTreeSet<String>,
    state: &State,
    users: &Users,
) -> BTreeMap<String, [Identity; 2]> {
    let both = |name| Some([state.identities.get(name)?.clone(), of(name, users)?]);
    names.iter().filter_map(|name| Some((name.clone(), both(name)?))).collect()
}

/// Gives an account and its groups the ids on record, and other ids to the users that have taken its own.
pub(crate) fn restore_ids(name: &str, free: &FreeIds, pass: &mut Pass) -> Result {
    let Some(given) = pass.state.identities.get(name) else { return Ok(()) };
    let mut users = Users::read()?;
    let Some(user) = users.find(name) else { return Ok(()) };
    let mut changed = (user.uid, user.gid) != (given.uid, given.gid);
    users.passwd.set(name, 7, 2, given.uid);
    users.passwd.set(name, 7, 3, given.gid);
    for (group, gid) in &given.groups {
        if users.group.id_of(group) != Some(*gid) {
            users.group.set(group, 4, 1, "x");
            users.group.set(group, 4, 2, gid);
            changed = true;
        }
    }
    if changed {
        users.write()?;
        pass.changes.push(format!("gave the account {name} its ids back"));
    }
    let shared_with = of(name, &users).map(|it| it.shared_with).unwrap_or_default();
    for other in shared_with.difference(&given.shared_with) {
        let uid = match pass.state.identities.get(other) {
            Some(its_own) => its_own.uid,
            None if other == "root" => 0,
            None => free.first(&pass.state)?,
        };
        users.passwd.set(other, 7, 2, uid);
        users.write()?;
        pass.changes.push(format!("gave {other} another id than that of {name}"));
    }
    Ok(())
}

/// Makes the home that is on record again, or gives it back. One that is not on record is new to the account.
pub(crate) fn restore_home(user: &User, pass: &mut Pass) -> Result {
    let home = Path::new(&user.home);
    let given = pass.state.identities.get(&user.name).filter(|it| it.home == user.home);
    let Some(given) = given else { return take_volumes(user, &pass.state.wanted) };
    let Some(owner) = given.home_owner else { return Ok(()) };
    let is_its_own = owner == user.uid;
    if folder_owner(home).is_some_and(|found| found == owner || !is_its_own) {
        return Ok(());
    }
    if disk::inspect(home)?.is_some_and(|found| !found.is_dir()) {
        let aside = move_aside(home).context(&user.home)?;
        pass.changes.push(format!("moved {} to {}", user.home, aside.display()));
    }
    if !home.exists() {
        fs::create_dir_all(home).context(&user.home)?;
        let mode = Permissions::from_mode(given.home_mode.unwrap_or(0o700));
        disk::open_folder(home)?.set_permissions(mode).context(&user.home)?;
    }
    give(home, owner, if is_its_own { Some(user.gid) } else { None })?;
    pass.changes.push(format!("gave the account {} its home back", user.name));
    Ok(())
}

/// Returns its new name, which nothing had.
fn move_aside(path: &Path) -> Result<PathBuf> {
    let mut names = (1..=u32::MAX).map(|count| path.with_added_extension(format!("moved-{count}")));
    let aside = names.find(|it| it.symlink_metadata().is_err()).context("no name is free")?;
    fs::rename(path, &aside)?;
    Ok(aside)
}

/// Volumes are mounted before accounts are made. So a home is root's if it is a volume, or was made only to hold
/// one. It is given to the account, as are the empty volumes in it.
fn take_volumes(user: &User, plan: &Plan) -> Result {
    let home = Path::new(&user.home);
    let volumes = plan.volumes.iter().map(|volume| Path::new(&volume.path));
    let volumes: Vec<_> = volumes.filter(|volume| volume.starts_with(home)).collect();
    let entries = |folder: &Path| -> Vec<PathBuf> {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect()
    };
    let is_on_the_way = |path: &PathBuf| volumes.iter().any(|volume| volume.starts_with(path));
    let mut waiting = if volumes.is_empty() { Vec::new() } else { vec![home.to_owned()] };
    while let Some(folder) = waiting.pop() {
        let inside = entries(&folder);
        let is_bare = inside.iter().all(is_on_the_way) || folder == home && volumes.contains(&home);
        match disk::inspect(&folder)?.filter(fs::Metadata::is_dir).map(|found| found.uid()) {
            Some(0) if is_bare => give(&folder, user.uid, Some(user.gid))?,
            Some(owner) if owner == user.uid => {}
            _ => continue,
        }
        waiting.extend(inside.into_iter().filter(is_on_the_way));
    }
    Ok(())
}

/// A read-only volume stays as it is.
fn give(folder: &Path, uid: u32, gid: Option<u32>) -> Result {
    match fchown(disk::open_folder(folder)?, Some(uid), gid) {
        Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => Ok(()),
        given => given.context(folder.display()),
    }
}
