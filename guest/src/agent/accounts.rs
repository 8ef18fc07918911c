//! Makes, changes and removes accounts: with the image's own tools, or in the files if it has none.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};

use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::ids::{self, FIRST_ID, FreeIds};
use crate::process::{self, command, run};
use crate::state::{Pass, State};
use crate::users::{SHADOW_EXPIRY, User, Users};
use crate::wire::{Account, Login, Plan};
use crate::{identity, inventory};

/// Not `!`, which some SSH servers take to forbid keys as well.
pub(crate) const NO_PASSWORD: &str = "*";
pub(crate) const SSH_SETTING: &str = "/etc/ssh/sshd_config.d/00-plumbline.conf";

pub(crate) fn ensure(account: &Account, free: &FreeIds, pass: &mut Pass) -> Result {
    set_up(account, free, pass).context(format_args!("account {}", account.name))
}

fn set_up(account: &Account, free: &FreeIds, pass: &mut Pass) -> Result {
    let name = &account.name;
    identity::restore_ids(name, free, pass)?;
    let found = Users::read()?.login(name);
    let original = pass.state.accounts.entry(name.clone()).or_insert_with(|| found.clone());
    let planned = planned(account, original.as_ref(), found.as_ref());
    check_fields(name, &planned)?;
    if found.is_none() {
        let uid = choose_uid(name, &planned.home, free, &pass.state)?;
        pass.state.uids.insert(name.clone(), uid);
        pass.state.save()?;
        create(name, uid, &planned, free, &pass.state)?;
        identity::restore_ids(name, free, pass)?;
    }
    let user = Users::read()?.find(name).context("it has gone")?;
    let user = User { home: planned.home.clone(), ..user };
    identity::restore_home(&user, pass)?;
    if account.home.is_some() {
        make_home(&user)?;
    }
    if found.as_ref() != Some(&planned) {
        pass.state.save()?;
        update(name, &planned, free, &pass.state)?;
        pass.changes.push(format!("set up the account {name}"));
    }
    Ok(())
}

fn planned(account: &Account, original: Option<&Login>, found: Option<&Login>) -> Login {
    let primary_group = found.map_or(&account.name, |found| &found.primary_group).clone();
    let shell = account.shell.as_ref().or(original.map(|original| &original.shell));
    let home = account.home.as_ref().or(original.map(|original| &original.home));
    Login {
        uid: found.map_or(0, |found| found.uid),
        groups: account.groups.iter().filter(|group| **group != primary_group).cloned().collect(),
        primary_group,
        shell: shell.cloned().unwrap_or_else(|| "/bin/sh".into()),
        home: home.cloned().unwrap_or_else(|| account.home_or_usual()),
        password: account.password_hash.as_deref().unwrap_or(NO_PASSWORD).into(),
        expired: account.disabled,
        keys: account.keys.clone(),
    }
}

/// The databases have no quoting, so a separator in a value would become a field or a row.
fn check_fields(name: &str, login: &Login) -> Result {
    let fields = [name, &login.shell, &login.home].into_iter();
    let mut fields = fields.chain(login.groups.iter().map(String::as_str));
    match fields.find(|field| field.contains([':', '\n'])) {
        Some(field) => Err(Failure(format!("{field:?} cannot hold a colon or a line break"))),
        None => Ok(()),
    }
}

pub(crate) fn choose_uid(name: &str, home: &str, free: &FreeIds, state: &State) -> Result<u32> {
    let users = Users::read()?;
    let is_unlisted = |uid: &u32| users.passwd.ids().all(|(_, id)| id != *uid);
    let given = state.identities.get(name).map(|it| it.uid).or(state.uids.get(name).copied());
    if let Some(uid) = given.filter(is_unlisted) {
        return Ok(uid);
    }
    // In this order, since another container may give a shared home to the same account meanwhile.
    let unused = free.first(state)?;
    let at_work = ids::at_work()?;
    // A home on a retained volume is older than the agent's state.
    let owner = fs::metadata(home).map(|home| home.uid()).ok();
    let is_former = |uid: &u32| *uid >= FIRST_ID && is_unlisted(uid) && !at_work.contains(uid);
    Ok(owner.filter(is_former).unwrap_or(unused))
}

fn has_tools() -> bool {
    ["useradd", "usermod", "userdel", "groupadd", "chpasswd"].into_iter().all(process::is_installed)
}

pub(crate) fn ensure_group(
    name: &str,
    preferred: Option<u32>,
    free: &FreeIds,
    state: &State,
) -> Result {
    let mut users = Users::read()?;
    if users.group.id_of(name).is_some() {
        return Ok(());
    }
    let preferred = preferred.filter(|gid| users.group.ids().all(|(_, id)| id != *gid));
    let gid = preferred.map_or_else(|| free.first(state), Ok)?;
    if has_tools() {
        return run(command("groupadd").args(["-g", &gid.to_string(), "--", name])).map(drop);
    }
    users.group.set(name, 4, 1, "x");
    users.group.set(name, 4, 2, gid);
    users.write()
}

pub(crate) fn create(name: &str, uid: u32, login: &Login, free: &FreeIds, state: &State) -> Result {
    let group = &login.primary_group;
    ensure_group(group, Some(uid), free, state)?;
    if has_tools() {
        let home = Path::new(&login.home);
        fs::create_dir_all(home.parent().unwrap_or(home))?;
        let mut useradd = command("useradd");
        useradd.args(["-u", &uid.to_string(), "-g", group, "-d", &login.home, "-s", &login.shell]);
        return run(useradd.args([if home.exists() { "-M" } else { "-m" }, "--", name])).map(drop);
    }
    let mut users = Users::read()?;
    let gid = users.group.id_of(group).context("its group has gone")?.to_string();
    let fields = ["x", &uid.to_string(), &gid, "", &login.home, &login.shell];
    for (index, value) in fields.into_iter().enumerate() {
        users.passwd.set(name, 7, index + 1, value);
    }
    // A password that never ages. Busybox cannot read a row in which these numbers are missing.
    for (index, value) in [NO_PASSWORD, "1", "0", "99999", "7"].into_iter().enumerate() {
        users.shadow.set(name, 9, index + 1, value);
    }
    users.write()?;
    make_home(&users.find(name).context("it has gone")?)
}

fn update(name: &str, planned: &Login, free: &FreeIds, state: &State) -> Result {
    for group in &planned.groups {
        ensure_group(group, None, free, state)?;
    }
    let mut users = Users::read()?;
    let found = users.login(name).context("it has gone")?;
    if found.home != planned.home {
        // Left behind, the keys would work again if the home ever moved back.
        let _ = fs::remove_file(Path::new(&found.home).join(".ssh/authorized_keys"));
    }
    let expiry = if planned.expired { "1" } else { "" };
    if has_tools() {
        update_with_tools(name, &found, planned, expiry)?;
    } else {
        users.passwd.set(name, 7, 1, "x");
        users.passwd.set(name, 7, 5, &planned.home);
        users.passwd.set(name, 7, 6, &planned.shell);
        users.shadow.set(name, 9, 1, &planned.password);
        users.shadow.set(name, 9, SHADOW_EXPIRY, expiry);
        users.set_groups(name, &planned.groups);
        users.write()?;
    }
    let users = Users::read()?;
    let user = users.find(name).context("it has gone")?;
    let has_keys = users.login(name).is_some_and(|login| login.keys == planned.keys);
    if found.home != planned.home || !has_keys {
        make_home(&user)?;
    }
    if has_keys { Ok(()) } else { write_keys(&user, &planned.keys) }
}

fn update_with_tools(name: &str, found: &Login, planned: &Login, expiry: &str) -> Result {
    let groups = planned.groups.iter().map(String::as_str).collect::<Vec<_>>().join(",");
    let options = [
        (found.groups != planned.groups, ["-G", &groups]),
        (found.shell != planned.shell, ["-s", &planned.shell]),
        (found.home != planned.home, ["-d", &planned.home]),
        (found.expired != planned.expired, ["-e", expiry]),
    ];
    let options: Vec<&str> =
        options.iter().filter(|(differs, _)| *differs).flat_map(|o| o.1).collect();
    if !options.is_empty() {
        run(command("usermod").args(options).args(["--", name]))?;
    }
    if found.password != planned.password {
        let line = format!("{name}:{}\n", planned.password);
        process::run_with_input(command("chpasswd").arg("-e"), &line)?;
    }
    Ok(())
}

/// A folder that is already there may be anybody's, and is not given to the user.
pub(crate) fn make_home(user: &User) -> Result {
    let home = Path::new(&user.home);
    if !home.exists() {
        fs::create_dir_all(home).context(&user.home)?;
        Access { uid: user.uid, gid: user.gid, mode: 0o755 }.apply(&disk::open_folder(home)?)?;
    }
    Ok(())
}

/// For an account with a new id. An SSH server takes no keys that another user owns.
pub(crate) fn hand_over_keys(name: &str) -> Result {
    let users = Users::read()?;
    match users.find(name).zip(users.login(name)) {
        Some((user, login)) if !login.keys.is_empty() => write_keys(&user, &login.keys),
        _ => Ok(()),
    }
}

fn write_keys(user: &User, keys: &BTreeSet<String>) -> Result {
    let ssh = Path::new(&user.home).join(".ssh");
    if disk::inspect(&ssh)?.is_some_and(|found| !found.is_dir()) {
        fs::remove_file(&ssh)?;
    }
    fs::create_dir_all(&ssh).context(ssh.display())?;
    // The user could swap the folder for a link at any moment, so root works through a descriptor.
    let folder = disk::open_folder(&ssh)?;
    let access = |mode| Access { uid: user.uid, gid: user.gid, mode };
    access(0o700).apply(&folder)?;
    let file = format!("/proc/self/fd/{}/authorized_keys", folder.as_raw_fd());
    let text: String = keys.iter().map(|key| format!("{key}\n")).collect();
    disk::ensure(Path::new(&file), text.as_bytes(), access(0o600)).map(drop).context(ssh.display())
}

/// Every file and folder that setting up the plan's accounts may have made.
pub(crate) fn files(plan: &Plan) -> Result<Vec<PathBuf>> {
    let users = Users::read()?;
    let mut files =
        ["/etc/passwd", "/etc/group", "/etc/shadow", SSH_SETTING].map(PathBuf::from).to_vec();
    for user in plan.accounts.iter().filter_map(|account| users.find(&account.name)) {
        files.extend(["", ".ssh", ".ssh/authorized_keys"].map(|it| Path::new(&user.home).join(it)));
    }
    Ok(files)
}

/// Removes each account that the agent made and `plan` does not name. An account that the image
/// brought is put back as it was, and a user of the inventory stays.
pub(crate) fn withdraw_unplanned(plan: &Plan, pass: &mut Pass) -> Result {
    for (name, original) in pass.state.accounts.clone() {
        if plan.accounts.iter().any(|account| account.name == name) {
            continue;
        }
        // Its processes are found by its id, which must not be another's.
        let free = FreeIds::default();
        identity::restore_ids(&name, &free, pass)?;
        let withdrawn = match (Users::read()?.find(&name), &original) {
            (None, _) => Ok(()),
            (Some(_), Some(original)) => update(&name, original, &free, &pass.state),
            (Some(user), None) => match inventory::stated_of(&name, plan) {
                Some((groups, expired)) => keep_as_a_user(&name, groups, expired, &pass.state),
                None => remove(&user),
            },
        };
        withdrawn.context(format_args!("account {name}"))?;
        pass.state.accounts.remove(&name);
        pass.state.identities.remove(&name);
        pass.state.returned_accounts.extend(original.map(|login| (name.clone(), login)));
        pass.changes.push(format!("took away the account {name}"));
    }
    Ok(())
}

/// Takes away its password, its keys and all but `groups`.
fn keep_as_a_user(
    name: &str,
    mut groups: BTreeSet<String>,
    expired: bool,
    state: &State,
) -> Result {
    let found = Users::read()?.login(name).context("it has gone")?;
    groups.remove(&found.primary_group);
    let bare =
        Login { groups, expired, password: NO_PASSWORD.into(), keys: BTreeSet::new(), ..found };
    update(name, &bare, &FreeIds::default(), state)
}

/// Its sessions end with it. Its home stays unless it is empty: it may be on a retained volume.
fn remove(user: &User) -> Result {
    let owner = |pid| fs::metadata(format!("/proc/{pid}")).map(|process| process.uid()).ok();
    for pid in process::all().filter(|pid| user.uid != 0 && owner(*pid) == Some(user.uid)) {
        let _ = kill(pid, Signal::SIGKILL);
    }
    let home = Path::new(&user.home);
    if disk::inspect(home)?.is_some_and(|found| found.uid() == user.uid) {
        if !home.join(".ssh").is_symlink() {
            let _ = fs::remove_file(home.join(".ssh/authorized_keys"));
        }
        let _ = fs::remove_dir(home.join(".ssh"));
        let _ = fs::remove_dir(home);
    }
    if has_tools() {
        return run(command("userdel").args(["-f", "--", &user.name])).map(drop);
    }
    let mut users = Users::read()?;
    users.set_groups(&user.name, &BTreeSet::new());
    users.passwd.remove(&user.name);
    users.shadow.remove(&user.name);
    if users.group.field(&user.name, 3) == Some("") {
        users.group.remove(&user.name);
    }
    users.write()
}

/// OpenSSH refuses root's password by default, even where it takes everybody else's.
pub(crate) fn allow_root_password(plan: &Plan, changes: &mut Vec<String>) -> Result {
    let setting = Path::new(SSH_SETTING);
    let has_password =
        |account: &Account| account.name == "root" && account.password_hash.is_some();
    let changed = if !plan.accounts.iter().any(has_password) {
        fs::remove_file(setting).is_ok()
    } else if setting.parent().is_some_and(Path::is_dir) {
        disk::ensure(setting, b"PermitRootLogin yes\n", Access::root(0o644))?
    } else {
        false
    };
    if changed {
        changes.push("changed whether root may use a password over SSH".into());
        // Unlike a reload, a restart returns only once it listens again. Sessions survive both.
        let restart = |unit| run(command("systemctl").args(["try-restart", unit]));
        if process::is_installed("systemctl") {
            restart("ssh.service").or_else(|_| restart("sshd.service"))?;
        }
    }
    Ok(())
}
