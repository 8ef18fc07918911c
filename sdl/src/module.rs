//! One file, checked against the grammar, with its variables put in.

use std::collections::BTreeSet;

use plumbline_contracts::extension::KEY;

use crate::block::BlockFile;
use crate::conform::{Conformer, Owner};
use crate::limits::Budget;
use crate::realization::Realization;
use crate::report::{Reporter, code, hide_secrets, quoted};
use crate::schema::{SCENARIO, Shape, VARIABLES};
use crate::tree::{Node, Span, Value, spells};
use crate::variables::{Given, Variables};
use crate::yaml;

/// A file, and in time everything that it imports.
pub(crate) struct Module {
    pub root: Node,
    pub realization: Realization,
    /// Fields of an older SDL that were left out.
    pub retired: BTreeSet<&'static str>,
    /// The dotted namespace of each import, at any depth.
    pub namespaces: BTreeSet<String>,
    /// Those that could not be read, so that nothing is known of the names in them.
    pub unread_namespaces: BTreeSet<String>,
}

impl Module {
    /// A tree that is known to follow the grammar.
    pub(crate) fn of(root: Node) -> Self {
        Self {
            root,
            realization: Realization::default(),
            retired: BTreeSet::new(),
            namespaces: BTreeSet::new(),
            unread_namespaces: BTreeSet::new(),
        }
    }

    pub(crate) fn read(
        name: &str,
        bytes: &[u8],
        given: Given<'_>,
        block: Option<&BlockFile>,
        budget: &mut Budget,
        report: &mut Reporter,
    ) -> Option<Self> {
        let mut root = yaml::read(name, bytes, budget, report)?;
        if !matches!(root.value, Value::Map(_)) {
            let hint = "a scenario starts like `name: my-range`, followed by `nodes:`";
            report.error(code::VALUE, root.span, "the file is not a YAML mapping", hint);
            return None;
        }
        hide_secrets(&root, &mut report.sources);
        if let Some(block) = block {
            add_block(&mut root, block, budget, report)?;
        }
        let mut retired = BTreeSet::new();
        let mut conformer = Conformer { report, retired: &mut retired };
        let start = root.entries().first().map_or(root.span, |first| first.key_span);
        let declarations = take_variables(&mut root, start, &mut conformer);
        let variables = Variables::bind(&declarations, given, conformer.report);
        if let Err((limit, span)) = variables.substitute(&mut root, budget, conformer.report) {
            report.over(limit, span);
            return None;
        }
        conformer.value(&mut root, Shape::Record(&SCENARIO), Owner { name, span: start });
        let realization = Realization::read(&mut root, report);
        Some(Self { realization, retired, ..Self::of(root) })
    }
}

/// Puts the block of `file` into `root`, as if it had been written there.
fn add_block(
    root: &mut Node,
    file: &BlockFile,
    budget: &mut Budget,
    report: &mut Reporter,
) -> Option<()> {
    report.sources.block_file = Some(report.sources.next_file() as usize);
    let other = yaml::read(&file.name, &file.bytes, budget, report)?;
    hide_secrets(&other, &mut report.sources);
    if !BlockFile::accepts(&other, report) {
        return None;
    }
    if let Some(own) = root.entry(KEY) {
        let message = format!("`{KEY}` stands both here and in {}", quoted(&file.name));
        report.error(code::REPEATED, own.key_span, message, "keep all of it in one of the two");
        return None;
    }
    let Value::Map(entries) = &mut root.value else { return None };
    entries.extend(other.entries().iter().filter(|entry| &*entry.key == KEY).cloned());
    Some(())
}

/// Takes the declarations out, because they are needed before the rest can be checked.
fn take_variables(root: &mut Node, start: Span, conformer: &mut Conformer<'_>) -> Node {
    let none = Node::new(Value::Map(Vec::new()), start);
    let is_section = |key: &str, node: &Node| spells(key, "variables") && !node.is_blank();
    let Some(entry) = root.entries_mut().iter_mut().find(|e| is_section(&e.key, &e.node)) else {
        return none;
    };
    let mut declarations = std::mem::replace(&mut entry.node, none);
    let owner = Owner { name: "variables", span: entry.key_span };
    conformer.value(&mut declarations, VARIABLES, owner);
    declarations.span = entry.key_span;
    declarations
}
