//! A node's `runtime` inventory: lowers what can be built or checked into the node, and notes each field's verdict.

mod container;
mod environment;
mod fields;
mod identity;
mod paths;
mod software;
mod table;

use std::cell::RefCell;

use plumbline_contracts::{Address, Concern, Digest, Part};

use self::fields::{Fields, Parts, Verdicts};
use self::table::{Machine, Verdict};
use super::Builder;
use crate::spec::NodePayload;
use crate::{Entry, Item, Node, NoteKind, Placement};

const POINTER: &str = "/spec/node/runtime";
/// How many parts of a field a note names.
const MOST_PARTS: usize = 8;

/// One node, while its inventory is lowered into it.
struct Lowering<'a, 'b> {
    builder: &'a mut Builder<'b>,
    node: &'a mut Node,
    machine: Machine,
}

impl Builder<'_> {
    pub(super) fn inventory(&mut self, payload: &NodePayload, node: &mut Node) {
        if !payload.has_inventory() {
            return;
        }
        let address = node.address.clone();
        let members = payload.spec.node.runtime.as_ref().and_then(|it| it.as_object());
        let is_lowered = self.lowers_inventories() && payload.is_linux() && node.workload.is_none();
        let (Some(members), true) = (members, is_lowered) else {
            return self.describe(&address, POINTER, "its `runtime` inventory", Part::Runtime);
        };
        let machine = self.machine(&address, payload);
        let verdicts = Verdicts { machine, parts: RefCell::default() };
        let fields = Fields::new(&verdicts, members.clone());
        Lowering { builder: self, node, machine }.lower(fields);
        self.note_verdicts(&address, &verdicts.parts.into_inner());
    }

    /// The first release took inventories only where features are described, and built nothing of them.
    pub(super) fn lowers_inventories(&self) -> bool {
        self.settings.realizes(Concern::FeatureBinding)
    }

    fn machine(&self, address: &Address, payload: &NodePayload) -> Machine {
        if !self.boots_an_image(payload) {
            Machine::Appliance
        } else if self.settings.containers {
            Machine::Container
        } else if self.inputs.container_images.contains(address) {
            Machine::ContainerVm
        } else {
            Machine::Disk
        }
    }

    /// One note for each field and verdict, so that nodes with the same share a line.
    fn note_verdicts(&mut self, address: &Address, verdicts: &Parts) {
        for ((field, verdict), parts) in verdicts {
            let mut text = format!("`runtime.{field}`");
            let is_best = |(other, better): &(String, Verdict)| other != field || better >= verdict;
            let is_whole = parts.contains("")
                || *verdict <= Verdict::Substituted && verdicts.keys().all(is_best);
            if !is_whole {
                let named: Vec<_> = parts.iter().take(MOST_PARTS).map(String::as_str).collect();
                let more = parts.len() - named.len();
                let more = if more == 0 { String::new() } else { format!(" and {more} more") };
                text += &format!(" ({}{more})", named.join(", "));
            }
            let pointer = format!("{POINTER}/{}", field.replace('~', "~0").replace('/', "~1"));
            match verdict {
                Verdict::Realized => self.note(NoteKind::Realized, address, &text),
                Verdict::Verified => self.note(NoteKind::Verified, address, &text),
                Verdict::Substituted => {
                    text += " is not checked, because a stand-in proves nothing about it";
                    self.note(NoteKind::Substituted, address, &text);
                }
                Verdict::Described => self.describe(address, &pointer, &text, Part::Runtime),
                Verdict::Refused => {
                    text += ", which is refused as it would reach the host or weaken its boundary";
                    self.describe(address, &pointer, &text, Part::Runtime);
                }
            }
        }
    }
}

impl Lowering<'_, '_> {
    /// A field whose concern is only described is left in `fields`, and so is described too.
    fn lower(&mut self, mut fields: Fields<'_>) {
        let settings = self.builder.settings;
        if settings.realizes(Concern::AccountPlacement) {
            self.identity(fields.object("local_identity"));
        }
        self.packages(&mut fields);
        if settings.realizes(Concern::ContentPlacement) {
            self.paths(&mut fields);
        }
        self.units(&mut fields);
        if settings.realizes(Concern::Service) {
            self.environment(&mut fields);
            self.container(&mut fields);
            self.applications(&mut fields);
            self.listeners(&mut fields);
        }
    }

    /// The address of the entry that `kind` and `key` tell from the node's others, wherever it stands in its list.
    fn address(&self, kind: &str, key: &str) -> Address {
        let digest = Digest::of(format!("{} {kind} {key}", self.node.address));
        let name = self.node.address.as_str().trim_start_matches("provision.node.");
        let address =
            |name| Address::new(format!("provision.inventory.{name}.{:.12}", digest.hex()));
        address(name).or_else(|_| address("node")).expect("a valid address")
    }

    fn place(&mut self, kind: &str, key: &str, item: Item) {
        let address = self.address(kind, key);
        if self.node.placements.iter().any(|other| *other.address() == address) {
            return self.refuse(format!("its inventory has the {kind} `{key}` twice"));
        }
        self.node.placements.push(Placement::Entry(Entry { address, item }));
    }

    /// For an inventory that contradicts itself, or the rest of the scenario.
    fn refuse(&mut self, message: String) {
        self.builder.refuse::<()>(&self.node.address, POINTER, message, "change one of the two");
    }
}
