//! The users and groups of an inventory. Only what an entry states is changed.

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use crate::accounts::{self, NO_PASSWORD};
use crate::failure::{Context, Failure, Result};
use crate::ids::FreeIds;
use crate::state::Pass;
use crate::users::{SHADOW_EXPIRY, Table, Users};
use crate::wire::{Entry, LocalGroup, LocalUser, Login, Plan, SeenUser};
use crate::{disk, identity};

/// The fields of a row of /etc/passwd.
const UID: usize = 2;
const GID: usize = 3;
const GECOS: usize = 4;
const HOME: usize = 5;
const SHELL: usize = 6;
const WIDTH: usize = 7;

/// `is_due` is given whether a package is to make the group or the user. Those with a stated id come first, so that
/// no other takes it.
pub(super) fn ensure(
    entries: &[&Entry],
    is_due: impl Fn(bool) -> bool,
    free: &FreeIds,
    pass: &mut Pass,
) -> Result {
    let mut entries = entries.to_vec();
    entries.sort_by_key(|entry| match entry {
        Entry::Group(LocalGroup { gid: Some(_), .. }) => 0,
        Entry::User(LocalUser { uid: Some(_), .. }) => 1,
        Entry::User(user) if user.group.id.is_some() => 2,
        _ => 3,
    });
    for entry in entries {
        match entry {
            Entry::Group(LocalGroup { name, gid, is_of_a_package, .. })
                if is_due(*is_of_a_package) =>
            {
                group(name, *gid, free, pass).context(format_args!("group {name}"))?;
            }
            Entry::User(it) if is_due(it.is_of_a_package) => {
                user(it, free, pass).context(format_args!("user {}", it.name))?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn require_free(table: &Table, name: &str, id: u32) -> Result {
    match table.ids().find(|(other, held)| *held == id && *other != name) {
        Some((other, _)) if table.id_of(name) != Some(id) => {
            Err(Failure(format!("{other} has the id {id} in this machine; state another")))
        }
        _ => Ok(()),
    }
}

fn group(name: &str, gid: Option<u32>, free: &FreeIds, pass: &mut Pass) -> Result {
    let mut users = Users::read()?;
    gid.map_or(Ok(()), |gid| require_free(&users.group, name, gid))?;
    match (users.group.id_of(name), gid) {
        (None, _) => accounts::ensure_group(name, gid, free, &pass.state)?,
        (Some(found), Some(gid)) if found != gid => {
            let members = see_group(name, &users).unwrap_or_default().1;
            users.group.set(name, 4, 2, gid);
            for member in &members {
                if users.find(member).is_some_and(|user| user.gid == found) {
                    users.passwd.set(member, WIDTH, GID, gid);
                }
            }
            users.write()?;
            keep_records(members.iter().map(String::as_str), pass)?;
        }
        _ => return Ok(()),
    }
    pass.changes.push(format!("set up the group {name}"));
    Ok(())
}

/// An account is held to the ids that it was set up with, which are now these.
fn keep_records<'a>(names: impl Iterator<Item = &'a str>, pass: &mut Pass) -> Result {
    let recorded: Vec<_> = names.filter(|name| pass.state.identities.contains_key(*name)).collect();
    identity::record(recorded.into_iter(), &mut pass.state)
}

fn user(planned: &LocalUser, free: &FreeIds, pass: &mut Pass) -> Result {
    let name = planned.name.as_str();
    let users = Users::read()?;
    planned.uid.map_or(Ok(()), |uid| require_free(&users.passwd, name, uid))?;
    let holder = users.group.ids().find(|(_, id)| Some(*id) == planned.group.id);
    let primary = planned.group.name.as_deref().or(holder.map(|it| it.0)).unwrap_or(name);
    let states_a_group = planned.group.name.is_some() || planned.group.id.is_some();
    if states_a_group {
        group(primary, planned.group.id, free, pass)?;
    }
    if users.find(name).is_none() {
        create(planned, primary, free, pass)?;
    }
    planned.groups.iter().try_for_each(|other| group(other, None, free, pass))?;

    let mut users = Users::read()?;
    let found = see_user(name, &users).context("it has gone")?;
    let gid = if states_a_group { users.group.id_of(primary) } else { None };
    let stated = [
        (UID, planned.uid.map(|id| id.to_string())),
        (GID, gid.map(|id| id.to_string())),
        (GECOS, planned.gecos.clone()),
        (HOME, planned.home.clone()),
        (SHELL, shell(planned).filter(|_| !planned.shells.contains(&found.shell))),
    ];
    let mut is_changed = join(name, &planned.groups, &mut users);
    for (index, value) in stated {
        if let Some(value) = value.filter(|it| users.passwd.field(name, index) != Some(it)) {
            users.passwd.set(name, WIDTH, index, value);
            is_changed = true;
        }
    }
    if planned.is_locked && !found.is_locked {
        let locked = format!("!{}", users.shadow.field(name, 1).unwrap_or_default());
        users.passwd.set(name, WIDTH, 1, "x");
        users.shadow.set(name, 9, 1, locked);
        is_changed = true;
    }
    if planned.is_disabled && !found.is_disabled {
        // An empty field would let anybody in, once the user is enabled again.
        if users.shadow.field(name, 1).is_none() {
            users.shadow.set(name, 9, 1, NO_PASSWORD);
        }
        users.shadow.set(name, 9, SHADOW_EXPIRY, 1);
        is_changed = true;
    }
    if !is_changed {
        return Ok(());
    }
    users.write()?;
    let home = Path::new(&found.home);
    if found.uid != 0 && disk::inspect(home)?.is_some_and(|it| it.uid() == found.uid) {
        lchown(home, planned.uid, gid).context(&found.home)?;
    }
    if pass.state.accounts.contains_key(name) && planned.uid.is_some_and(|uid| uid != found.uid) {
        accounts::hand_over_keys(name)?;
    }
    pass.changes.push(format!("set up the user {name}"));
    keep_records([name].into_iter(), pass)
}

/// The first of its shells that the machine has, or else the first.
fn shell(planned: &LocalUser) -> Option<String> {
    let installed = planned.shells.iter().find(|shell| Path::new(shell).exists());
    installed.or(planned.shells.first()).cloned()
}

fn create(planned: &LocalUser, group: &str, free: &FreeIds, pass: &mut Pass) -> Result {
    let name = &planned.name;
    let account = pass.state.wanted.accounts.iter().find(|account| account.name == *name).cloned();
    let home = planned.home.clone().or(account.as_ref().and_then(|it| it.home.clone()));
    let home = home.unwrap_or_else(|| format!("/home/{name}"));
    let uid =
        planned.uid.map_or_else(|| accounts::choose_uid(name, &home, free, &pass.state), Ok)?;
    let login = Login {
        uid,
        primary_group: group.to_owned(),
        groups: BTreeSet::new(),
        shell: shell(planned).unwrap_or_else(|| "/bin/sh".into()),
        home,
        password: NO_PASSWORD.into(),
        expired: false,
        keys: BTreeSet::new(),
    };
    // Or the account would pass for one that the image brought, and never be removed.
    if account.is_some() {
        pass.state.accounts.entry(name.clone()).or_insert(None);
    }
    pass.state.uids.insert(name.clone(), uid);
    pass.state.save()?;
    accounts::create(name, uid, &login, free, &pass.state)?;
    pass.changes.push(format!("made the user {name}"));
    Ok(())
}

/// Adds `user` to `groups`, and says whether it had to.
fn join(user: &str, groups: &BTreeSet<String>, users: &mut Users) -> bool {
    let before = users.groups_of(user);
    let primary = users.find(user).map(|it| users.group.name_of(it.gid));
    let mut after = before.clone();
    after.extend(groups.iter().filter(|group| Some(*group) != primary.as_ref()).cloned());
    users.set_groups(user, &after);
    after != before
}

/// The groups that the inventory of `plan` puts `user` in, and whether it disables them. It must list them.
pub(crate) fn stated_of(user: &str, plan: &Plan) -> Option<(BTreeSet<String>, bool)> {
    let mut groups = BTreeSet::new();
    let mut is_disabled = None;
    for entry in &plan.entries {
        match entry {
            Entry::User(it) if it.name == user => {
                groups.extend(it.groups.iter().cloned());
                is_disabled = Some(it.is_disabled);
            }
            Entry::Group(it) if it.members.contains(user) => _ = groups.insert(it.name.clone()),
            _ => {}
        }
    }
    Some((groups, is_disabled?))
}

pub(super) fn add_members(group: &LocalGroup, pass: &mut Pass) -> Result {
    let mut users = Users::read()?;
    for member in &group.members {
        users.find(member).context(format_args!("there is no user {member}"))?;
        if join(member, &[group.name.clone()].into(), &mut users) {
            users.write()?;
            pass.changes.push(format!("added {member} to the group {}", group.name));
        }
    }
    Ok(())
}

pub(super) fn see_user(name: &str, users: &Users) -> Option<SeenUser> {
    let login = users.login(name)?;
    Some(SeenUser {
        uid: login.uid,
        group: (users.find(name)?.gid, login.primary_group),
        groups: login.groups,
        gecos: users.passwd.field(name, GECOS)?.to_owned(),
        home: login.home,
        shell: login.shell,
        is_locked: login.password == "x" || login.password.starts_with(['!', '*']),
        is_disabled: login.expired,
    })
}

pub(super) fn see_group(name: &str, users: &Users) -> Option<(u32, BTreeSet<String>)> {
    let gid = users.group.id_of(name)?;
    let everybody = users.passwd.ids().map(|(user, _)| user);
    let own = everybody.filter(|user| users.find(user).is_some_and(|it| it.gid == gid));
    Some((gid, users.members(name).chain(own).map(str::to_owned).collect()))
}
