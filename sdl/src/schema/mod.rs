//! The SDL's grammar as data.
//!
//! One table drives four walks: checking a file, renaming a module's references, resolving
//! references, and writing payloads with their defaults. So they cannot disagree about a field.

mod evaluation;
mod extension;
pub(crate) mod forms;
mod inventory;
mod nodes;
mod orchestration;
mod participants;
mod placements;
mod requirement;
mod scenario;
mod stateful;

pub(crate) use evaluation::{ASSERTION, CONDITION, OBJECTIVE, PROPOSITION};
pub(crate) use extension::EXTENSION;
pub(crate) use nodes::{FEATURE, INFRASTRUCTURE, NODE};
pub(crate) use orchestration::{EVENT, INJECT, SCRIPT, STORY, WORKFLOW};
pub(crate) use placements::{ACCOUNT, CONTENT};
pub(crate) use scenario::{SCENARIO, VARIABLES};
pub(crate) use stateful::{ARTIFACT, VOLUME};

use crate::tree::{Node, spells};

/// The key of a top-level section.
pub(crate) type Section = &'static str;

/// The sections that code refers to.
pub(crate) mod section {
    use super::Section;

    pub(crate) const NODES: Section = "nodes";
    pub(crate) const INFRASTRUCTURE: Section = "infrastructure";
    pub(crate) const FEATURES: Section = "features";
    pub(crate) const CONTENT: Section = "content";
    pub(crate) const ACCOUNTS: Section = "accounts";
    pub(crate) const ARTIFACTS: Section = "generated_artifacts";
    pub(crate) const VOLUMES: Section = "persistent_volumes";
    pub(crate) const DOMAINS: Section = "identity_domains";
    pub(crate) const RELATIONSHIPS: Section = "relationships";
    pub(crate) const ENTITIES: Section = "entities";
    pub(crate) const PROPOSITIONS: Section = "propositions";
    pub(crate) const CONDITIONS: Section = "conditions";
    pub(crate) const ASSERTIONS: Section = "assertions";
    pub(crate) const OBJECTIVES: Section = "objectives";
    pub(crate) const EVIDENCE: Section = "evidence_requirements";
    pub(crate) const INJECTS: Section = "injects";
    pub(crate) const EVENTS: Section = "events";
    pub(crate) const SCRIPTS: Section = "scripts";
    pub(crate) const STORIES: Section = "stories";
    pub(crate) const WORKFLOWS: Section = "workflows";
    pub(crate) const AGENTS: Section = "agents";
    pub(crate) const ACTIONS: Section = "action_contracts";
    pub(crate) const BOUNDARIES: Section = "observation_boundaries";
    pub(crate) const BEHAVIORS: Section = "behavior_specifications";
}

/// What a value must look like.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    /// Text that passes a test.
    Form(&'static Form),
    Choice(&'static Choice),
    /// An integer from the first bound to the second.
    Integer(i64, i64),
    Flag,
    Ram,
    /// A time of at least this many seconds.
    Duration(i64),
    /// A factor above 0, and at least this.
    Speed(f64),
    /// A value that YAML itself reads as being of this type.
    Literal(Literal),
    /// Any scalar, with its type left for a later check.
    Scalar,
    /// The name of something declared elsewhere.
    Ref(Target),
    List(&'static Shape),
    /// A list of scalars, or one in its place.
    OneOrMore(&'static Shape),
    /// A list of scalars without repeats.
    Set(&'static Shape),
    /// A mapping whose keys the author chooses.
    Map(Key, &'static Shape),
    /// A mapping from references to roles, or a list of the references alone.
    Bindings(Section),
    Record(&'static Record),
    /// One of several shapes, chosen by looking at the value.
    Either(fn(&Node) -> Shape),
    /// Goes into the payload as written.
    Carried,
    /// Reaches no payload, so only YAML's own rules apply.
    Unread,
    /// A field of an older SDL, which is left out with a warning.
    Retired,
    /// A field that RAES has and we refuse.
    Unsupported,
}

#[derive(Clone, Copy)]
pub(crate) enum Literal {
    Flag,
    Number,
}

#[derive(Clone, Copy)]
pub(crate) enum Key {
    Any,
    /// An identifier of at most this length.
    Name(usize),
    Ref(Target),
}

/// Where a reference points, and how it may be written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    /// `NAME` only.
    Bare(Section),
    /// `NAME` or `SECTION.NAME`.
    Qualified(Section),
    /// An artifact or a volume, written either way.
    Stateful,
    /// `nodes.NAME.services.SERVICE`.
    Service,
    /// `WORKFLOW.STEP`.
    Step,
    /// `NAME`, which need not be declared if the section is empty.
    IfAny(Section),
    /// A declaration of any section, or a part of one. `declarations` resolves these.
    Anything,
}

pub(crate) struct Form {
    pub accepts: fn(&str) -> bool,
    /// Completes "... is not".
    pub noun: &'static str,
    pub hint: &'static str,
    pub takes_variables: bool,
}

/// One word from a list.
pub(crate) struct Choice {
    pub terms: &'static [&'static str],
    /// Other words that RAES accepts, each with the term that it stands for.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Whether `x-owner:term` is accepted too.
    pub extensible: bool,
    pub spelling: Spelling,
    pub takes_variables: bool,
}

/// The spellings of a term that RAES accepts. We accept the others with a warning.
#[derive(Clone, Copy)]
pub(crate) enum Spelling {
    Exact,
    AnyCase,
    AnyCaseOrHyphen,
}

impl Choice {
    const fn of(terms: &'static [&'static str]) -> Self {
        let spelling = Spelling::AnyCaseOrHyphen;
        Self { terms, aliases: &[], extensible: false, spelling, takes_variables: true }
    }

    /// A choice that RAES reads before it looks at variables or spellings.
    const fn exact(terms: &'static [&'static str]) -> Self {
        Self { spelling: Spelling::Exact, takes_variables: false, ..Self::of(terms) }
    }

    const fn kind(terms: &'static [&'static str]) -> Self {
        Self { takes_variables: false, ..Self::of(terms) }
    }

    const fn extensible(terms: &'static [&'static str]) -> Self {
        Self { extensible: true, ..Self::of(terms) }
    }

    /// The term that `text` stands for.
    pub(crate) fn term(&self, text: &str) -> Option<&'static str> {
        let terms = self.terms.iter().map(|term| (*term, *term));
        let mut words = terms.chain(self.aliases.iter().copied());
        words.find(|(word, _)| spells(text, word)).map(|(_, term)| term)
    }
}

/// A mapping with known fields.
pub(crate) struct Record {
    /// What one of these is called, with its article.
    pub noun: &'static str,
    pub fields: &'static [Field],
    /// The field that a lone scalar in this record's place stands for.
    pub shorthand: Option<&'static str>,
    /// The shape of fields that are not listed, if any are allowed.
    pub others: Option<Shape>,
}

impl Record {
    const fn of(noun: &'static str, fields: &'static [Field]) -> Self {
        Self { noun, fields, shorthand: None, others: None }
    }

    /// Lets a lone scalar stand for this field.
    const fn with_shorthand(self, field: &'static str) -> Self {
        Self { shorthand: Some(field), ..self }
    }

    /// A record that is carried as written, but for the references in it.
    const fn carried(fields: &'static [Field]) -> Self {
        Self { others: Some(Shape::Carried), ..Self::of("this", fields) }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

pub(crate) struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub absent: Absent,
}

/// What it means to leave a field out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absent {
    /// An error; and so is an empty list.
    Required,
    /// The payload leaves it out too.
    Omitted,
    Null,
    /// Empty text, an empty list or an empty mapping.
    Empty,
    Text(&'static str),
    Integer(i64),
    False,
}

const fn field(name: &'static str, shape: Shape, absent: Absent) -> Field {
    Field { name, shape, absent }
}

const fn required(name: &'static str, shape: Shape) -> Field {
    field(name, shape, Absent::Required)
}

const fn omitted(name: &'static str, shape: Shape) -> Field {
    field(name, shape, Absent::Omitted)
}

const fn nullable(name: &'static str, shape: Shape) -> Field {
    field(name, shape, Absent::Null)
}

const fn empty(name: &'static str, shape: Shape) -> Field {
    field(name, shape, Absent::Empty)
}

/// A field whose default is its first term.
const fn constant(name: &'static str, choice: &'static Choice) -> Field {
    field(name, Shape::Choice(choice), Absent::Text(choice.terms[0]))
}

const fn bare(section: Section) -> Shape {
    Shape::Ref(Target::Bare(section))
}

const fn text(name: &'static str) -> Field {
    empty(name, Shape::Text)
}

const fn texts(name: &'static str) -> Field {
    empty(name, Shape::List(&Shape::Text))
}

impl Shape {
    /// The shape that this value is meant to have.
    pub(crate) fn of(self, node: &Node) -> Self {
        match self {
            Self::Either(choose) => choose(node),
            shape => shape,
        }
    }
}

/// Whether a mapping, in any spelling, has `key: term`.
fn says(node: &Node, key: &str, term: &str) -> bool {
    node.entries().iter().any(|entry| {
        spells(&entry.key, key) && entry.node.text().is_some_and(|text| spells(text, term))
    })
}

fn has(node: &Node, key: &str) -> bool {
    node.entries().iter().any(|entry| spells(&entry.key, key))
}
