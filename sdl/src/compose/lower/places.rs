//! From a place in a resource's payload back to the line of a Compose file.

use std::collections::HashMap;

use plumbline_contracts::Address;
use plumbline_contracts::extension::KEY;

use crate::block;
use crate::compose::model;
use crate::tree::{Entry, Span};

/// The keys of a service, by the place in a node's extension that they fill.
const EXTENSION: &[(&str, &[&str])] = &[
    (
        "workload",
        &[
            "entrypoint",
            "command",
            "user",
            "group_add",
            "working_dir",
            "tty",
            "stdin_open",
            "restart",
            "stop_signal",
            "ulimits",
            "pids_limit",
            "tmpfs",
        ],
    ),
    ("privileges", &["privileged", "cap_add", "cap_drop", "sysctls", "devices"]),
    ("names", &["hostname", "extra_hosts", "dns", "dns_search"]),
    ("", &["environment", "depends_on", "ports"]),
];

/// Those that have another name in the payload.
const RENAMED: &[(&[&str], &str)] = &[
    (&[KEY, "workload", "health"], "healthcheck"),
    (&[KEY, "workload", "max_restarts"], "restart"),
    (&[KEY, "workload", "stop_grace_ms"], "stop_grace_period"),
    (&[KEY, "workload", "shm_bytes"], "shm_size"),
    (&[KEY, "privileges", "no_new_privileges"], "security_opt"),
    (&[KEY, "privileges", "unconfined"], "security_opt"),
    (&[KEY, "names", "aliases"], "networks"),
    (&[KEY, "network_of"], "network_mode"),
    (&[KEY, "binds"], "volumes"),
    (&["spec", "infrastructure", "links"], "networks"),
    (&["spec", "node", "source"], "build"),
    (&["spec", "node", "source"], "image"),
];

/// Where the parts of each resource were written.
pub(crate) struct Places {
    start: Span,
    by_address: HashMap<Address, Vec<(Vec<String>, Span)>>,
    /// What `x-plumbline` says of each.
    block_entries: HashMap<Address, Entry>,
}

impl Places {
    pub(super) fn new(start: Span) -> Self {
        Self { start, by_address: HashMap::new(), block_entries: HashMap::new() }
    }

    /// Says where `path` and all below it comes from. A longer path wins, and then a later one.
    pub(super) fn add(&mut self, address: &Address, path: &[&str], span: Span) {
        let path = path.iter().map(|&token| token.to_owned()).collect();
        self.by_address.entry(address.clone()).or_default().push((path, span));
    }

    pub(super) fn add_block_entry(&mut self, address: &Address, entry: &Entry) {
        self.block_entries.insert(address.clone(), entry.clone());
    }

    pub(super) fn add_service(&mut self, address: &Address, entry: &Entry) {
        let service = &entry.node;
        self.add(address, &[], entry.key_span);
        for (part, keys) in EXTENSION {
            for written in keys.iter().filter_map(|key| service.entry(key)) {
                let mut path = vec![KEY, part, &written.key];
                path.retain(|token| !token.is_empty());
                self.add(address, &path, written.span());
                for member in written.node.entries() {
                    self.add(address, &[&path[..], &[&member.key]].concat(), member.key_span);
                }
            }
        }
        for (path, key) in RENAMED {
            if let Some(written) = service.entry(key) {
                self.add(address, path, written.span());
            }
        }
        let settings: [(&[&str], _); 4] = [
            (&["count"], "scale"),
            (&["spec", "infrastructure", "count"], "scale"),
            (&["spec", "node", "resources", "ram"], "mem_limit"),
            (&["spec", "node", "resources", "cpu"], "cpus"),
        ];
        for (path, key) in settings {
            if let Some(written) = model::setting(service, key) {
                self.add(address, path, written.span);
            }
        }
    }

    pub(crate) fn locate(&self, address: &Address, path: &[&str]) -> Span {
        if let [KEY, rest @ ..] = path
            && block::part_for(rest).is_some()
            && let Some(entry) = self.block_entries.get(address)
        {
            return block::locate(entry, rest);
        }
        let known = self.by_address.get(address).into_iter().flatten();
        let above =
            known.filter(|(above, _)| path.get(..above.len()).is_some_and(|start| *above == start));
        above.max_by_key(|(above, _)| above.len()).map_or(self.start, |(_, span)| *span)
    }
}
