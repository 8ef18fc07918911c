//! `local_identity`: users, groups and sudo rules.

use std::collections::BTreeSet;

use plumbline_contracts::{GuestPath, ResourceType, Username};
use serde_json::Value;

use super::Lowering;
use super::fields::{Fields, id, list, one_of, parsed, text, yes};
use super::table::Machine;
use crate::{Account, Body, File, Item, LocalGroup, LocalUser, Owner, PathEntry, Placement};

const SUDOERS: &str = "/etc/sudoers";
const RULES_FILE: &str = "/etc/sudoers.d/plumbline";

/// A field of `/etc/passwd`, which has no quoting.
fn field(value: &Value) -> Option<String> {
    text(value).filter(|text| !text.contains(|c: char| c == ':' || c.is_control()))
}

fn path(value: &Value) -> Option<GuestPath> {
    field(value)?.parse().ok()
}

fn is_of_a_package(fields: &Fields<'_>) -> bool {
    fields.peek("provenance", one_of(&["package"])).is_some()
}

fn user(mut fields: Fields<'_>) -> Option<LocalUser> {
    let Some(name) = fields.take("username", parsed) else {
        return fields.describe("users with a name that Linux does not take");
    };
    Some(LocalUser {
        name,
        uid: fields.take("uid", id),
        group: Owner {
            name: fields.take("primary_group", parsed),
            id: fields.take("primary_gid", id),
        },
        groups: fields.take("supplemental_groups", list(parsed)).unwrap_or_default(),
        gecos: fields.take("gecos", field),
        home: fields.take("home", path),
        shell: fields.take("shell", path),
        has_no_login: fields.take("no_login", yes).is_some(),
        is_locked: fields.take("locked", yes).is_some(),
        is_disabled: fields.take("disabled", yes).is_some(),
        is_of_a_package: is_of_a_package(&fields),
    })
}

/// One line of a sudoers file, if the rule needs no quoting there.
fn sudo_rule(mut fields: Fields<'_>) -> Option<String> {
    let name = |value: &Value| parsed::<Username>(value).map(|name| name.to_string());
    let command = |value: &Value| {
        let is_special = |c: char| c.is_control() || ",:=\\#".contains(c);
        text(value).filter(|it| it == "ALL" || it.starts_with('/') && !it.contains(is_special))
    };
    let names = |key| match fields.states(key) {
        true => fields.peek(key, list::<_, Vec<_>>(name)),
        false => Some(Vec::new()),
    };
    let parts = (
        // Sudo's own words and aliases start with a capital.
        fields.peek("principal", name).filter(|it| !it.starts_with(char::is_uppercase)),
        names("run_as_users"),
        names("run_as_groups"),
        fields.peek("commands", list::<_, Vec<_>>(command)),
    );
    let is_plain = !fields.states("command_redacted")
        && fields.is_unstated_or("host_scope", &["all"])
        && fields.peek("principal_kind", |it| Some(it != "user" && it != "group")) != Some(true);
    let ((Some(principal), Some(users), Some(groups), Some(commands)), true) = (parts, is_plain)
    else {
        return fields.describe("sudo rules that are not for plain names and commands");
    };
    fields.take("principal", name);
    fields.skip(&["run_as_users", "run_as_groups", "commands", "host_scope"]);
    let mark =
        if fields.take("principal_kind", text).is_some_and(|it| it == "group") { "%" } else { "" };
    let run_as = match (users.join(", "), groups.join(", ")) {
        (users, groups) if !groups.is_empty() => format!("({users} : {groups}) "),
        (users, _) if !users.is_empty() => format!("({users}) "),
        _ => String::new(),
    };
    let tag = if fields.take("nopasswd", yes).is_some() { "NOPASSWD: " } else { "" };
    Some(format!("{mark}{principal} ALL={run_as}{tag}{}\n", commands.join(", ")))
}

impl Lowering<'_, '_> {
    pub(super) fn identity(&mut self, mut fields: Fields<'_>) {
        for user in fields.entries("users").into_iter().filter_map(user) {
            self.fit_account(&user);
            self.place("user", user.name.clone().as_str(), Item::User(user));
        }
        for group in fields.entries("groups") {
            let Some(group) = self.group(group) else { continue };
            for member in &group.members {
                if let Some(account) = self.account(member) {
                    account.groups.insert(group.name.clone());
                }
            }
            self.place("group", group.name.clone().as_str(), Item::Group(group));
        }
        let rules: String =
            fields.entries("sudo_rules").into_iter().filter_map(sudo_rule).collect();
        if !rules.is_empty() {
            self.sudoers(rules);
        }
    }

    fn group(&self, mut fields: Fields<'_>) -> Option<LocalGroup> {
        let Some(name) = fields.take("name", parsed) else {
            return fields.describe("groups with a name that Linux does not take");
        };
        let member = |value: &Value| parsed(value).filter(|name| self.has_user(name));
        Some(LocalGroup {
            name,
            gid: fields.take("gid", id),
            members: fields.take("members", list::<_, BTreeSet<_>>(member)).unwrap_or_default(),
            is_of_a_package: is_of_a_package(&fields),
        })
    }

    fn account(&mut self, name: &Username) -> Option<&mut Account> {
        self.node.placements.iter_mut().find_map(|placement| match placement {
            Placement::Account(account) if account.username == *name => Some(account),
            _ => None,
        })
    }

    /// An account of the same name gets the user's groups, home and shell, so that the two do not undo each other.
    fn fit_account(&mut self, user: &LocalUser) {
        let Some(account) = self.account(&user.name) else { return };
        account.groups.extend(user.groups.iter().cloned());
        let usual_shell =
            if user.has_no_login { LocalUser::NO_LOGIN[0].parse().ok() } else { None };
        account.shell = account.shell.take().or(user.shell.clone()).or(usual_shell);
        account.home = account.home.take().or(user.home.clone());
        let refuses_logins = account.shell.as_ref().is_some_and(|it| LocalUser::bars(it.as_str()));
        let differences = [
            ("shell", user.shell.is_some() && user.shell != account.shell),
            ("home", user.home.is_some() && user.home != account.home),
            ("no_login", user.has_no_login && !refuses_logins),
            ("locked", user.is_locked && account.password.is_some()),
            ("disabled", user.is_disabled && !account.disabled),
        ];
        if let Some((key, _)) = differences.into_iter().find(|(_, differs)| *differs) {
            let message =
                format!("the `{key}` of the user {} contradicts {}", user.name, account.address);
            self.refuse(message);
        }
    }

    /// The rules count only where sudo is installed, which its own file shows.
    fn sudoers(&mut self, rules: String) {
        if self.node.places(RULES_FILE) {
            return self
                .refuse(format!("content is placed at {RULES_FILE}, which `sudo_rules` need"));
        }
        let path = |text: &str| text.parse::<GuestPath>().expect("a valid path");
        self.place("sudoers", SUDOERS, Item::Path(PathEntry::at(path(SUDOERS))));
        self.node.placements.push(Placement::File(File {
            address: self.address("sudoers", RULES_FILE),
            asked_by: ResourceType::Node,
            path: path(RULES_FILE),
            body: Body::Text(rules),
            secret: false,
            mode: 0o440,
            owner: Username::new("root").expect("a valid name"),
        }));
    }

    /// Whether the machine may have this user. An image may have any, and the appliance only those that are planned.
    pub(super) fn has_user(&self, name: &Username) -> bool {
        self.may_have(name, |placement| match placement {
            Placement::Account(account) => account.username == *name,
            Placement::Entry(entry) => matches!(&entry.item, Item::User(it) if it.name == *name),
            _ => false,
        })
    }

    /// The same for a group.
    pub(super) fn has_group(&self, name: &Username) -> bool {
        self.may_have(name, |placement| match placement {
            Placement::Account(it) => it.username == *name || it.groups.contains(name),
            Placement::Entry(entry) => match &entry.item {
                Item::User(it) => {
                    it.group.name.as_ref().unwrap_or(&it.name) == name || it.groups.contains(name)
                }
                Item::Group(it) => it.name == *name,
                _ => false,
            },
            _ => false,
        })
    }

    fn may_have(&self, name: &Username, makes_it: impl Fn(&Placement) -> bool) -> bool {
        self.machine != Machine::Appliance
            || name.as_str() == "root"
            || self.node.placements.iter().any(makes_it)
    }
}
