//! What was put into a guest, and what should have left it.

use std::collections::{BTreeSet, HashSet};

use plumbline_contracts::observed::{
    AccountFacts, FileFacts, FileKind, GuestFacts, IdentityFacts, Observed, PasswordFacts,
};
use plumbline_contracts::{
    Concern, Digest, ResourceType, Secret, SecretId, Username, authorized_keys,
};
use plumbline_projection::{Account, Entry, File, Instance, Item, Mount, Node, Package, Placement};
use sha_crypt::{PasswordVerifier, ShaCrypt};

use super::guest::is_version;
use super::inventory::not_reported;
use super::{At, Finding, Judge, Observer, UNREPORTED, list};
use crate::Subject;

/// Below this, a user came with the system and is not removed.
const FIRST_ORDINARY_UID: u32 = 1000;
/// A guest could name enough rounds to keep the judge busy for hours.
const MAX_ROUNDS: u32 = 100_000;
pub(super) const NO_SECRET: &str = "the vault no longer holds the secret to compare with";

impl<'a> Judge<'a> {
    pub(super) fn placements(
        &mut self,
        at: At<'_>,
        instance: &Instance,
        seen: &Observed<GuestFacts>,
    ) {
        let node = &instance.node;
        for placement in &node.placements {
            let at =
                |concern| At { address: placement.address(), ..at.about(concern, Observer::Guest) };
            match placement {
                Placement::File(file) if file.asked_by == ResourceType::FeatureBinding => {
                    self.file(at(Concern::FeatureBinding), file, node, seen)
                }
                Placement::File(file) => self.file(at(Concern::ContentPlacement), file, node, seen),
                Placement::Account(account) => {
                    self.account(at(Concern::AccountPlacement), account, seen)
                }
                Placement::Package(package) => {
                    self.package(at(Concern::FeatureBinding), package, seen)
                }
                Placement::Mount(mount) => self.mount(at(Concern::ContentPlacement), mount, seen),
                Placement::Bind(bind) => self.bind(at(Concern::ContentPlacement), bind, node, seen),
                Placement::Entry(entry) => self.entry(at, &entry.item, seen),
                other => {
                    let reason = "this kind of placement has no check";
                    let unknown = Observed::<()>::NotObserved(reason.to_owned());
                    let at = at(Concern::ContentPlacement);
                    let subject = Subject::other(other.address());
                    self.check(at, subject, "placed", &unknown, |()| Finding::Missing);
                }
            }
        }
        self.leftovers(instance, seen);
    }

    fn secret(&self, id: &SecretId) -> Option<&'a str> {
        self.secrets.get(id).map(Secret::expose)
    }

    fn file(&mut self, at: At<'_>, file: &File, node: &Node, seen: &Observed<GuestFacts>) {
        if self.given_file(at, file, node, seen) {
            return;
        }
        let planned = self.kind_of(&file.body);
        // Then that entry of the inventory checks the owner.
        let has_a_uid = |entry: &Entry| matches!(&entry.item, Item::Path(it) if it.path == file.path && it.owner.id.is_some());
        let is_its_owner =
            |owner: &str| owner == file.owner.as_str() || node.entries().any(has_a_uid);
        // The digest of a short secret would give it away.
        let describe = |kind: &FileKind, mode: u32, owner: &str| {
            let content = match kind {
                FileKind::File(_) if file.secret && Some(kind) == planned.as_ref() => {
                    "its secret text"
                }
                FileKind::File(_) if file.secret => "other text",
                FileKind::File(digest) => &digest.as_str()[..19],
                FileKind::Directory => "a folder",
                _ => "neither a file nor a folder",
            };
            format!("{content}, {mode:04o} {owner}")
        };
        let expected = planned
            .as_ref()
            .map_or_else(String::new, |kind| describe(kind, file.mode, file.owner.as_str()));
        self.check(at, Subject::File(file.path.clone()), expected, seen, |facts| {
            match (facts.files.get(&file.path), &planned) {
                (None, _) => UNREPORTED,
                (Some(None), _) => Finding::Missing,
                (_, None) => Finding::Unknown(NO_SECRET.to_owned()),
                (Some(Some(found)), Some(FileKind::Directory))
                    if found.kind == FileKind::Directory && found.was_there =>
                {
                    let words = describe(&found.kind, found.mode, &found.owner);
                    Finding::of(true, format!("{words}, which the machine had already"))
                }
                (Some(Some(FileFacts { kind, mode, owner, .. })), Some(planned)) => Finding::of(
                    kind == planned && *mode == file.mode && is_its_owner(owner),
                    describe(kind, *mode, owner),
                ),
            }
        });
    }

    fn account(&mut self, at: At<'_>, account: &Account, seen: &Observed<GuestFacts>) {
        let password = account.password.as_ref().map(|id| self.secret(id).ok_or(())).transpose();
        let keys: Option<Vec<_>> = account.keys.iter().map(|id| self.secret(id)).collect();
        let mut expected = vec![format!("groups {}", list(&account.groups))];
        expected.extend(account.shell.iter().map(|shell| format!("shell {shell}")));
        expected.extend(account.home.iter().map(|home| format!("home {home}")));
        expected.push(
            if account.password.is_some() { "its password" } else { "no password" }.to_owned(),
        );
        if !account.keys.is_empty() {
            expected.push("its keys".to_owned());
        }
        if account.disabled {
            expected.push("disabled".to_owned());
        }
        let subject = Subject::Account(account.username.clone());
        self.check(at, subject, expected.join("; "), seen, |facts| {
            match (facts.accounts.get(&account.username), password, keys) {
                (None, ..) => UNREPORTED,
                (Some(None), ..) => Finding::Missing,
                (Some(Some(facts)), Ok(password), Some(keys)) => {
                    compare_account(account, password, &keys, facts)
                }
                _ => Finding::Unknown(NO_SECRET.to_owned()),
            }
        });
    }

    fn package(&mut self, at: At<'_>, package: &Package, seen: &Observed<GuestFacts>) {
        let Package { name, version, .. } = package;
        let expected = version.as_deref().unwrap_or("any version");
        self.check(at, Subject::other(format_args!("package {name}")), expected, seen, |facts| {
            if let Some(manager) = package.manager {
                let Some(inventory) = &facts.inventory else { return not_reported() };
                let found = inventory.package_manager.as_deref();
                if found != Some(manager) {
                    let found = found.unwrap_or("no package manager");
                    return Finding::of(
                        false,
                        format_args!("a machine with {found}, not {manager}"),
                    );
                }
            }
            let Some(installed) = facts.packages.get(name) else { return UNREPORTED };
            let Some(installed) = installed.as_deref() else { return Finding::Missing };
            let upstream = installed.split_once(':').map_or(installed, |(_epoch, rest)| rest);
            let is_wanted = |wanted: &str| installed == wanted || is_version(upstream, wanted);
            Finding::of(version.as_deref().is_none_or(is_wanted), installed)
        });
    }

    fn mount(&mut self, at: At<'_>, mount: &Mount, seen: &Observed<GuestFacts>) {
        let describe = |serial: &str, read_only: bool| {
            format!("{serial}, {}", if read_only { "read-only" } else { "writable" })
        };
        let expected = describe(&mount.serial(), mount.read_only);
        self.check(at, Subject::Mount(mount.path.clone()), &expected, seen, |facts| {
            let found =
                facts.mounts.get(&mount.path).map(|found| describe(&found.serial, found.read_only));
            found.map_or(Finding::Missing, |found| Finding::of(found == expected, found))
        });
    }

    /// O3. A folder stays, since it may hold a participant's files; so does a user of the system or
    /// of the inventory that nothing logs in to.
    fn leftovers(&mut self, instance: &Instance, seen: &Observed<GuestFacts>) {
        let Observed::Value(facts, strength) = seen else { return };
        let planned: HashSet<_> = instance.node.placements.iter().filter_map(Subject::of).collect();
        let is_listed = |name: &Username| {
            instance.node.entries().any(|it| matches!(&it.item, Item::User(it) if it.name == *name))
        };
        let usable = |name, user: &AccountFacts| {
            user.uid >= FIRST_ORDINARY_UID && !is_listed(name)
                || user.password != PasswordFacts::Locked
                || !user.keys.is_empty()
        };
        let is_file = |file: &FileFacts| file.kind != FileKind::Directory;
        let files = facts.files.iter().filter(|(_, file)| file.as_ref().is_some_and(is_file));
        let accounts = facts
            .accounts
            .iter()
            .filter(|(name, user)| user.as_ref().is_some_and(|it| usable(*name, it)));
        let files = files.map(|(path, _)| Subject::File(path.clone()));
        let accounts = accounts.map(|(name, _)| Subject::Account(name.clone()));
        let mounts = facts.mounts.keys().cloned().map(Subject::Mount);
        for subject in files.chain(accounts).chain(mounts) {
            if !planned.contains(&subject) {
                self.unplanned(Some(&instance.name), subject, *strength);
            }
        }
    }
}

fn compare_account(
    planned: &Account,
    password: Option<&str>,
    keys: &[&str],
    seen: &AccountFacts,
) -> Finding {
    let others = |group: &&str| *group != seen.primary_group;
    let groups = || seen.groups.iter().map(String::as_str).filter(others);
    let keys: BTreeSet<_> =
        keys.iter().flat_map(|text| authorized_keys(text)).map(Digest::of).collect();
    let (password_right, password_words) = match (&seen.password, password) {
        (PasswordFacts::Locked, _) => (password.is_none(), "no password"),
        (PasswordFacts::Hash(hash), Some(password)) if unlocks(password, hash.expose()) => {
            (true, "its password")
        }
        (PasswordFacts::Hash(_), _) => (false, "another password"),
        _ => (false, "an empty password"),
    };
    let same = groups().eq(planned.groups.iter().map(|group| group.as_str()).filter(others))
        && planned.shell.as_ref().is_none_or(|shell| shell.as_str() == seen.shell)
        && planned.home.as_ref().is_none_or(|home| home.as_str() == seen.home)
        && password_right
        && keys == seen.keys
        && planned.disabled == seen.disabled;

    let AccountFacts { shell, home, .. } = seen;
    let groups = list(groups());
    let mut words = vec![format!("groups {groups}; shell {shell}; home {home}; {password_words}")];
    match (keys == seen.keys, keys.is_empty()) {
        (true, true) => {}
        (true, false) => words.push("its keys".to_owned()),
        (false, _) => words.push("other keys".to_owned()),
    }
    if seen.disabled {
        words.push("disabled".to_owned());
    }
    let mut changes = seen.identity.as_ref().map(identity_changes).unwrap_or_default();
    let same = same && changes.is_empty();
    changes.extend(words);
    Finding::of(same, changes.join("; "))
}

/// How an account's ids and home differ from those that it was set up with, in plain words.
fn identity_changes(IdentityFacts { given, found, .. }: &IdentityFacts) -> Vec<String> {
    let mut changes = Vec::new();
    if found.uid != given.uid {
        changes.push(format!("user id {}, not {}", found.uid, given.uid));
    } else if !found.shared_with.is_subset(&given.shared_with) {
        changes.push(format!("the same user id as {}", list(&found.shared_with)));
    }
    if found.gid != given.gid {
        changes.push(format!("group id {}, not {}", found.gid, given.gid));
    }
    for (group, gid) in &given.groups {
        match found.groups.get(group) {
            Some(id) if id != gid => changes.push(format!("group {group} has id {id}, not {gid}")),
            None if *gid == found.gid => changes.push(format!("group {group} is not its own")),
            _ => {}
        }
    }
    match (given.home_owner, found.home_owner) {
        _ if found.home != given.home => changes.push(format!("its home is not {}", given.home)),
        (Some(_), None) => changes.push("its home is gone".to_owned()),
        (Some(was), Some(is)) if was == given.uid && is != was => {
            changes.push(format!("its home belongs to user id {is}"));
        }
        _ => {}
    }
    changes
}

/// Whether `password` is the one that a SHA-crypt `hash` was made from.
fn unlocks(password: &str, hash: &str) -> bool {
    let rounds = hash.split('$').find_map(|field| field.strip_prefix("rounds="));
    rounds.is_none_or(|rounds| rounds.parse::<u32>().is_ok_and(|rounds| rounds <= MAX_ROUNDS))
        && ShaCrypt::default().verify_password(password.as_bytes(), hash).is_ok()
}
