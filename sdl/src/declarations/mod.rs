//! Resolves references that may name anything: a declaration of any section, or a part of one.
//!
//! A large scenario has a million names and few such references. So the references are gathered
//! first, and one walk over the names keeps those that match.

mod walk;

use std::collections::HashMap;

use crate::document::Document;
use crate::report::{Reporter, code, one_of, quoted};
use crate::schema::{SCENARIO, Section, section};
use crate::tree::Node;

/// What a reference is for, which decides what it may name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    /// Something to observe.
    Subject,
    /// What an objective is about.
    Target,
    /// What gives an agent its authority.
    Anchor,
    /// Where an agent may act.
    Place,
}

const USES: &[(Section, &str, Purpose)] = &[
    (section::PROPOSITIONS, "subjects", Purpose::Subject),
    (section::EVIDENCE, "source_refs", Purpose::Subject),
    (section::EVIDENCE, "scope_refs", Purpose::Subject),
    (section::EVIDENCE, "channel_refs", Purpose::Subject),
    (section::EVIDENCE, "trigger_ref", Purpose::Subject),
    (section::EVIDENCE, "boundary_ref", Purpose::Subject),
    (section::OBJECTIVES, "targets", Purpose::Target),
    (section::AGENTS, "authority_anchors", Purpose::Anchor),
    (section::AGENTS, "operating_scope", Purpose::Place),
];

/// Enough to show that a reference is ambiguous.
const MOST_MATCHES: usize = 4;

/// Something that a reference names.
#[derive(Clone)]
pub(crate) struct Declared {
    section: Section,
    /// The reference that names nothing else.
    in_full: String,
    /// Its address in RAES's compiled model, if it has one.
    pub address: Option<String>,
    /// Where it stands in the scenario, as a JSON pointer in which an item goes by its name's digest.
    pub scope: String,
}

/// What each reference of a document matches.
#[derive(Default)]
pub(crate) struct Declarations<'a> {
    matches: HashMap<&'a str, HashMap<Purpose, Vec<Declared>>>,
}

impl<'a> Declarations<'a> {
    pub(crate) fn of(document: &'a Document) -> Self {
        let mut declarations = Self::default();
        for (reference, purpose) in references(document) {
            let Some(text) = reference.text() else { continue };
            declarations.matches.entry(text).or_default().entry(purpose).or_default();
        }
        if !declarations.matches.is_empty() {
            walk::all(document, &mut declarations);
        }
        declarations
    }

    /// Records that `spelling` names something, for each purpose that `fits`.
    fn offer(
        &mut self,
        spelling: &str,
        fits: impl Fn(Purpose) -> bool,
        declared: impl Fn() -> Declared,
    ) {
        for (purpose, found) in self.matches.get_mut(spelling).into_iter().flatten() {
            if fits(*purpose) && found.len() < MOST_MATCHES {
                found.push(declared());
            }
        }
    }

    fn matches(&self, reference: &str, purpose: Purpose) -> &[Declared] {
        self.matches.get(reference).and_then(|it| it.get(&purpose)).map_or(&[], Vec::as_slice)
    }

    /// What each of `references`, which have been checked, is to observe.
    pub(crate) fn subjects(&self, references: &[Node]) -> impl Iterator<Item = &Declared> {
        references.iter().filter_map(|it| self.matches(it.text()?, Purpose::Subject).first())
    }

    /// Refuses each reference that does not name one fitting thing.
    pub(crate) fn check(&self, document: &Document, report: &mut Reporter) {
        for (reference, purpose) in references(document) {
            let Some(text) = reference.text() else { continue };
            let shown = report.quote(reference);
            let (message, hint) = match self.matches(text, purpose) {
                [one] if purpose != Purpose::Target || is_a_target(one.section) => continue,
                [one] => (
                    format!("an objective cannot be about {}", quoted(&one.in_full)),
                    "name a part of the range, a participant or a proposition".into(),
                ),
                [] if document.may_hide(text) || report.is_full() => continue,
                [] => (
                    format!("{shown} names nothing that can stand here"),
                    unknown_hint(document, text, purpose, report),
                ),
                several => (
                    format!("{shown} names more than one thing"),
                    format!("write {}", one_of(several.iter().map(|it| &*it.in_full))),
                ),
            };
            report.error(code::REFERENCE, reference.span, message, hint);
        }
    }
}

fn references(document: &Document) -> impl Iterator<Item = (&Node, Purpose)> {
    USES.iter().flat_map(|(section, field, purpose)| {
        let declarations = document.section(section).iter();
        declarations.flat_map(|it| it.node.one_or_more(field)).map(|it| (it, *purpose))
    })
}

/// Whether a section is about how an exercise is run or judged, and so cannot itself be observed.
fn is_support(section: Section) -> bool {
    matches!(
        section,
        section::EVIDENCE
            | section::OBJECTIVES
            | section::WORKFLOWS
            | "time_domains"
            | "clocks"
            | "time_domain_mappings"
            | "time_progression_policies"
            | "temporal_constraints"
    )
}

fn is_a_target(section: Section) -> bool {
    !matches!(
        section,
        section::CONDITIONS
            | section::INJECTS
            | section::EVENTS
            | section::SCRIPTS
            | section::STORIES
            | section::ACTIONS
            | section::BOUNDARIES
            | section::BEHAVIORS
    )
}

fn unknown_hint(
    document: &Document,
    text: &str,
    purpose: Purpose,
    report: &mut Reporter,
) -> String {
    let qualified = text.split_once('.').and_then(|(it, name)| Some((SCENARIO.field(it)?, name)));
    let (section, name) = qualified.map_or((section::NODES, text), |(it, name)| (it.name, name));
    let names = document.section(section).iter().map(|entry| &*entry.key);
    match (report.closest(name, names), purpose) {
        (Some(meant), _) if meant != name => format!("did you mean `{section}.{meant}`?"),
        (_, Purpose::Place) => {
            "name a compute node, a service, content, or `infrastructure.SWITCH`".into()
        }
        _ => "write it like `nodes.web`, `nodes.web.services.http` or `content.page`".into(),
    }
}
