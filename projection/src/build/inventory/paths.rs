//! `filesystem_inventory`.

use plumbline_contracts::{Digest, GuestPath};
use serde_json::Value;

use super::Lowering;
use super::fields::{Fields, id, one_of, parsed, word};
use super::table::Machine;
use crate::{Body, Item, Owner, PathEntry, Placement};

const KINDS: [&str; 6] = ["file", "directory", "symlink", "device", "socket", "fifo"];
/// The size and the digest of such a file are those of one moment.
const CHANGING: [&str; 5] = ["cache", "generated", "log", "runtime_created", "transient"];
/// The kernel's, and the agent's own.
const NOT_THE_NODES: [&str; 5] =
    ["/proc", "/sys", "/dev", "/.plumbline", "/var/lib/plumbline-agent"];

pub(super) fn guest_path(value: &Value) -> Option<GuestPath> {
    let text = value.as_str()?;
    let path = std::path::Path::new(text);
    if NOT_THE_NODES.iter().any(|folder| path.starts_with(folder)) {
        return None;
    }
    text.strip_suffix('/').unwrap_or(text).parse().ok()
}

fn mode(value: &Value) -> Option<u32> {
    let digits = value.as_str()?.trim_start_matches("0o");
    u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o7777)
}

fn sha256(value: &Value) -> Option<Digest> {
    let hex = value.as_str()?.trim_start_matches("sha256:").to_ascii_lowercase();
    Digest::new(format!("sha256:{hex}")).ok()
}

impl PathEntry {
    /// One that only says that something is there.
    pub(super) fn at(path: GuestPath) -> Self {
        Self {
            path,
            is_present: true,
            kind: None,
            owner: Owner::default(),
            group: Owner::default(),
            mode: None,
            size: None,
            digest: None,
        }
    }
}

impl Lowering<'_, '_> {
    pub(super) fn paths(&mut self, fields: &mut Fields<'_>) {
        for entry in fields.entries("filesystem_inventory") {
            if let Some(entry) = self.path(entry) {
                self.fit_content(&entry);
                self.place("path", entry.path.clone().as_str(), Item::Path(entry));
            }
        }
    }

    fn path(&self, mut fields: Fields<'_>) -> Option<PathEntry> {
        let Some(path) = fields.peek("path", guest_path) else {
            return fields.describe("paths that are not the node's own");
        };
        let mut entry = PathEntry::at(path);
        match fields.peek("presence", |it| Some(word(it))) {
            None => {}
            Some(Some(word)) if word == "present" => {}
            Some(Some(word)) if word == "expected_absent" => entry.is_present = false,
            Some(_) => return fields.describe("paths whose presence is unknown"),
        }
        let is_made = fields.peek("entry_type", one_of(&["directory"])).is_some();
        if self.machine == Machine::Appliance
            && entry.is_present
            && !is_made
            && !self.is_supplied(&entry.path)
        {
            return fields.describe("files that only an image could supply");
        }
        fields.take("path", guest_path);
        fields.skip(&["presence"]);
        entry.kind = fields.take("entry_type", one_of(&KINDS));
        if !entry.is_present {
            return Some(entry);
        }
        entry.owner.name =
            fields.take("owner_user", |it| parsed(it).filter(|it| self.has_user(it)));
        entry.owner.id = fields.take("uid", id);
        entry.group.name =
            fields.take("owner_group", |it| parsed(it).filter(|it| self.has_group(it)));
        entry.group.id = fields.take("gid", id);
        entry.mode = fields.take("mode", mode);
        if !is_made && fields.peek("stability", one_of(&CHANGING)).is_none() {
            entry.size = fields.take("size", parsed);
            if fields.is_unstated_or("digest_algorithm", &["sha256", "sha_256"]) {
                entry.digest = fields.take("content_digest", sha256);
                fields.skip(&["digest_algorithm"]);
            }
        }
        Some(entry)
    }

    fn is_supplied(&self, path: &GuestPath) -> bool {
        self.node.placements.iter().any(|placement| {
            matches!(placement, Placement::File(file) if file.path == *path || file.path.is_below(path))
        })
    }

    /// Content at the entry's path gets the entry's owner and mode, so that the two do not undo each other.
    fn fit_content(&mut self, entry: &PathEntry) {
        let placed = self.node.placements.iter_mut().find_map(|placement| match placement {
            Placement::File(file) if file.path == entry.path => Some(file),
            _ => None,
        });
        let Some(file) = placed else { return };
        file.mode = entry.mode.unwrap_or(file.mode);
        if let Some(owner) = &entry.owner.name {
            file.owner = owner.clone();
        }
        let kind = if file.body == Body::Directory { "directory" } else { "file" };
        if !entry.is_present || entry.kind.as_ref().is_some_and(|stated| stated != kind) {
            let message = format!(
                "{} places a {kind} at {}, and its inventory says otherwise",
                file.address, file.path
            );
            self.refuse(message);
        }
    }
}
