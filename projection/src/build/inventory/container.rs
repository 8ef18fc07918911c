//! The options of a container that a Compose service has too: they become its workload, privileges and names.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plumbline_contracts::GuestPath;
use plumbline_contracts::extension::{CAPABILITIES, Names, Privileges, Restart, Tmpfs, Workload};
use serde_json::Value;

use super::Lowering;
use super::fields::{Fields, list, one_of, parsed, text, word, yes};
use super::paths::guest_path;
use super::table::{Machine, Verdict};
use crate::NoteKind;
use crate::build::names::MOST_SERVERS;

const TMPFS_FLAGS: [&str; 8] = ["ro", "rw", "exec", "noexec", "suid", "nosuid", "dev", "nodev"];
const TMPFS_SETTINGS: [&str; 5] = ["size", "mode", "uid", "gid", "nr_inodes"];

fn argument(value: &Value) -> Option<String> {
    value.as_str().filter(|word| !word.contains('\0')).map(str::to_owned)
}

fn restart(value: &Value) -> Option<Restart> {
    match word(value)?.as_str() {
        "no" => Some(Restart::No),
        "on_failure" => Some(Restart::OnFailure),
        "always" | "unless_stopped" => Some(Restart::Always),
        _ => None,
    }
}

fn capability(value: &Value) -> Option<String> {
    let name = value.as_str()?.to_ascii_uppercase();
    let name = name.trim_start_matches("CAP_");
    if name == "ALL" || CAPABILITIES.contains(&name) { Some(name.to_owned()) } else { None }
}

fn tmpfs_option(value: &Value) -> Option<String> {
    text(value).filter(|option| match option.split_once('=') {
        Some((key, value)) => {
            TMPFS_SETTINGS.contains(&key) && value.bytes().all(|it| it.is_ascii_alphanumeric())
        }
        None => TMPFS_FLAGS.contains(&option.as_str()),
    })
}

fn extra_hosts(entries: Vec<Fields<'_>>) -> BTreeMap<String, Vec<IpAddr>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for mut entry in entries {
        if let Some(address) = entry.take("address", parsed)
            && let Some(name) = entry.take("hostname", text)
        {
            hosts.entry(name).or_default().push(address);
        }
    }
    hosts
}

impl Lowering<'_, '_> {
    pub(super) fn container(&mut self, fields: &mut Fields<'_>) {
        let mut container = fields.object("container");
        let mut workload = Workload::default();
        workload.entrypoint = container.take("entrypoint", list(argument));
        workload.command = container.take("command", list(argument));
        workload.group_add = container.take("group_add", list(text)).unwrap_or_default();
        workload.shm_bytes = container.take("shm_size", |it| parsed(it).filter(|size| *size > 0));
        let restart = fields.object("operational_policy").take("restart", restart);
        workload.restart = restart.unwrap_or_default();
        let mounts = fields.any_entries("mounts").into_iter();
        workload.tmpfs = mounts.filter_map(tmpfs).collect();
        self.capabilities(fields.object("linux_capabilities"));
        if restart.is_some()
            || workload != Workload::default()
            || self.node.privileges != Privileges::default()
        {
            self.node.workload = Some(workload.into());
        }
        self.names(&mut container, fields.object("network"));
    }

    fn capabilities(&mut self, mut fields: Fields<'_>) {
        let privileges = &mut self.node.privileges;
        let mut usual = Privileges::default().capabilities();
        // Docker gives it, and a container of ours goes without.
        usual.remove("MKNOD");
        privileges.cap_drop = fields.take("drop", list(capability)).unwrap_or_default();
        for key in ["add", "required"] {
            let mut names: BTreeSet<_> = fields.peek(key, list(capability)).unwrap_or_default();
            if self.machine == Machine::Container && !names.iter().all(|it| usual.contains(&**it)) {
                fields.remark(Verdict::Refused, "capabilities beyond a container's usual ones");
                names.retain(|name| usual.contains(name.as_str()));
                if names.is_empty() {
                    fields.skip(&[key]);
                    continue;
                }
            }
            if fields.take(key, list::<_, Vec<_>>(capability)).is_some() {
                privileges.cap_add.append(&mut names);
            }
        }
    }

    fn names(&mut self, container: &mut Fields<'_>, mut network: Fields<'_>) {
        let servers =
            |it: &Value| list::<_, Vec<_>>(parsed)(it).filter(|it| it.len() <= MOST_SERVERS);
        let mut names = Names::default();
        names.hostname = network.take("hostname", text);
        names.extra_hosts = extra_hosts(container.entries("extra_hosts"));
        names.dns = container.take("dns", servers).unwrap_or_default();
        names.dns_search = container.take("dns_search", list(text)).unwrap_or_default();
        if names != Names::default() {
            let text =
                "with names in its `runtime`, it resolves only the machines on its own switches";
            self.builder.note(NoteKind::Warning, &self.node.address, text);
            self.node.names = Some(names);
        }
    }
}

fn tmpfs(mut fields: Fields<'_>) -> Option<(GuestPath, Tmpfs)> {
    match fields.peek("source_kind", word).as_deref() {
        Some("tmpfs") => {}
        Some("bind") => return fields.give_up(Verdict::Refused, "bind mounts"),
        _ => return fields.describe("mounts other than a tmpfs"),
    }
    let Some(path) = fields.take("target", guest_path) else {
        return fields.describe("a tmpfs that this machine cannot have");
    };
    fields.skip(&["source_kind"]);
    fields.take("source", one_of(&["tmpfs"]));
    fields.take("filesystem_type", one_of(&["tmpfs"]));
    let mut options: Vec<_> = fields.take("options", list(tmpfs_option)).unwrap_or_default();
    options.extend(fields.take("read_only", yes).map(|()| "ro".to_owned()));
    Some((path, Tmpfs { options }))
}
