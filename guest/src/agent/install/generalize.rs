//! Takes a machine's identity, the agent and our secrets out of a copy of its files, which becomes an image.
//!
//! Nothing of the copy is run. It is the root meanwhile, so that its links lead nowhere else.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::copied_disk::{self, enter};
use super::{NO_WAIT, PROGRAM, RESTORE_SERVICE, SERVICE, UNITS};
use crate::accounts::{NO_PASSWORD, SSH_SETTING};
use crate::failure::{Context, Failure, Result};
use crate::state::{self, Pass, State};
use crate::users::Users;
use crate::wire::{Plan, Step};
use crate::{disk, hosts, machine_id, managers, network, paths};

/// Each is made anew, or is only about the machine that wrote it.
const IDENTITY: [&str; 16] = [
    "/.plumbline",
    "/etc/shadow-",
    "/run/.containerenv",
    "/var/backups/shadow.bak",
    "/var/lib/NetworkManager/secret_key",
    "/var/lib/dhcpcd/duid",
    "/var/lib/systemd/credential.secret",
    "/var/lib/systemd/random-seed",
    "/var/lib/urandom/random-seed",
    "/var/lib/cloud/data",
    "/var/lib/cloud/instance",
    "/var/lib/cloud/instances",
    "/var/lib/cloud/sem",
    "/var/log/cloud-init.log",
    "/var/log/cloud-init-output.log",
    SSH_SETTING,
];
const JOURNALS: &str = "/var/log/journal";
const LOCALHOST: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

/// `words` say where the copy is, and then which of its files are secret.
pub(crate) fn run(words: &[&str]) -> Result {
    match words {
        ["folder", root, secrets @ ..] => {
            enter(Path::new(root))?;
            generalize(secrets)?;
            if remove_host_keys()? { machine_id::ask_for_host_keys() } else { Ok(()) }
        }
        // cloud-init makes a new machine's host keys.
        ["disk", serial, secrets @ ..] => copied_disk::edit(serial, || {
            generalize(secrets)?;
            remove_host_keys().map(drop)
        }),
        _ => Err(Failure("it names no copy".into())),
    }
}

fn generalize(secrets: &[&str]) -> Result {
    let mut pass =
        Pass { state: State::load()?, changes: Vec::new(), change_log: Default::default() };
    remove_secret_files(secrets, &mut pass)?;
    remove_credentials(&pass.state)?;
    let plan = &pass.state.wanted;
    for (path, text) in [(network::HOSTNAME_FILE, "localhost\n"), (network::RESOLVER_FILE, "")] {
        if !is_placed(plan, path) {
            rewrite(path, |_| text.to_owned())?;
        }
    }
    forget(plan)?;
    rewrite(machine_id::FILE, |_| String::new())?;
    if !Path::new(machine_id::DBUS_FILE).is_symlink() {
        remove(machine_id::DBUS_FILE)?;
    }
    let units = [
        SERVICE.to_owned(),
        RESTORE_SERVICE.to_owned(),
        format!("multi-user.target.wants/{SERVICE}"),
        format!("sysinit.target.wants/{RESTORE_SERVICE}"),
    ];
    units.iter().try_for_each(|unit| remove(Path::new(UNITS).join(unit)))?;
    list(JOURNALS).try_for_each(remove)?;
    [PROGRAM, NO_WAIT.0].into_iter().chain(managers::FILES).chain(IDENTITY).try_for_each(remove)
}

/// Drops the agent's records and its lines in /etc/hosts. All that it has placed is the image's own from then on.
pub(super) fn forget(plan: &Plan) -> Result {
    if !is_placed(plan, hosts::FILE) {
        let theirs = |found: &str| hosts::merged(found, &Plan::default(), plan, false);
        rewrite(hosts::FILE, |found| LOCALHOST.to_owned() + &theirs(found))?;
    }
    remove(state::file(""))
}

fn is_placed(plan: &Plan, path: &str) -> bool {
    paths::placements(&plan.steps).any(|it| it.path == path)
}

/// What the image had at such a path comes back.
fn remove_secret_files(secrets: &[&str], pass: &mut Pass) -> Result {
    let is_unlisted =
        |path: &&String| !secrets.contains(&path.as_str()) && Path::new(path).is_file();
    if let Some(path) = pass.state.secrets.iter().find(is_unlisted) {
        return Err(Failure(format!(
            "{path} has a secret of another plan than the range's; delete it first"
        )));
    }
    secrets.iter().try_for_each(remove)?;
    let mut plan = pass.state.wanted.clone();
    plan.steps.retain(|step| !matches!(step, Step::Path(it) if secrets.contains(&&*it.path)));
    // Their folders stay, since a service may expect them.
    pass.state.parents.clear();
    paths::withdraw_unplanned(&plan, pass)
}

/// The accounts stay, with their ids and their homes.
fn remove_credentials(state: &State) -> Result {
    rewrite("/etc/shadow", |found| {
        let without_password = |row: &str| match row.splitn(3, ':').collect::<Vec<_>>()[..] {
            [name, _, rest] if state.accounts.contains_key(name) => {
                format!("{name}:{NO_PASSWORD}:{rest}\n")
            }
            _ => format!("{row}\n"),
        };
        found.lines().map(without_password).collect()
    })?;
    let users = Users::read()?;
    for account in state.wanted.accounts.iter().filter(|it| !it.keys.is_empty()) {
        let Some(user) = users.find(&account.name) else { continue };
        rewrite(Path::new(&user.home).join(".ssh/authorized_keys"), |found| {
            let others = found.lines().filter(|line| !account.keys.contains(line.trim()));
            others.flat_map(|line| [line, "\n"]).collect()
        })?;
    }
    Ok(())
}

/// Says whether OpenSSH had any.
fn remove_host_keys() -> Result<bool> {
    let named = |folder, start: &'static str| {
        list(folder).filter(move |path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
        })
    };
    let keys: Vec<_> = named("/etc/ssh", "ssh_host_").collect();
    keys.iter().try_for_each(remove)?;
    named("/etc/dropbear", "dropbear_").try_for_each(remove)?;
    Ok(!keys.is_empty())
}

fn list(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn remove(path: impl AsRef<Path>) -> Result {
    let path = path.as_ref();
    match disk::inspect(path)? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path).context(path.display()),
        Some(_) => fs::remove_file(path).context(path.display()),
        None => Ok(()),
    }
}

/// Changes a regular file in place, so that it keeps its owner and its SELinux label.
fn rewrite(path: impl AsRef<Path>, change: impl FnOnce(&str) -> String) -> Result {
    let path = path.as_ref();
    if !path.is_file() {
        return Ok(());
    }
    let text = change(&disk::text(path)?);
    File::create(path).and_then(|mut file| file.write_all(text.as_bytes())).context(path.display())
}
