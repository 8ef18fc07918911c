//! From a place in a resource's payload back to the text that it came from.

use plumbline_contracts::Address;
use plumbline_contracts::extension::KEY;

use crate::compose::Places;
use crate::document::Document;
use crate::report::{Finding, Sources, code};
use crate::schema::{Section, section};
use crate::tree::{Entry, Span, descend};
use crate::{Problem, block};

/// Where each part of a scenario's resources was written.
#[derive(derive_more::Debug)]
pub struct SourceMap {
    #[debug(skip)]
    origin: Origin,
    sources: Sources,
}

enum Origin {
    Scenario(Box<Document>),
    Compose(Places),
}

impl SourceMap {
    pub(crate) fn new(document: Document, sources: Sources) -> Self {
        Self { origin: Origin::Scenario(document.into()), sources }
    }

    pub(crate) fn of_compose(places: Places, sources: Sources) -> Self {
        Self { origin: Origin::Compose(places), sources }
    }

    /// The scenario and then each file that it imports: the name that problems give it, and its text.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let files = self.sources.files().enumerate();
        files.filter(|(index, _)| Some(*index) != self.sources.block_file).map(|(_, file)| file)
    }

    /// The same for the file that a scenario was [read with](crate::Reader::with_block).
    pub fn block_file(&self) -> Option<(&str, &str)> {
        self.sources.files().nth(self.sources.block_file?)
    }

    /// An error about what stands at a JSON pointer in a resource's payload.
    ///
    /// It points at the value, or at the nearest thing round it that was written out. Its code is
    /// `sdl.unbuildable`; the caller may change that, and the severity.
    pub fn problem_at(
        &self,
        address: &Address,
        pointer: &str,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Problem {
        let tokens: Vec<String> =
            pointer.split('/').skip(1).map(|t| t.replace("~1", "/").replace("~0", "~")).collect();
        let path: Vec<&str> = tokens.iter().map(String::as_str).collect();
        let span = match &self.origin {
            Origin::Scenario(document) => {
                document.locate(address, &path).unwrap_or_else(|| document.root().span_of("name"))
            }
            Origin::Compose(places) => places.locate(address, &path),
        };
        let finding = Finding::error(code::UNBUILDABLE, span, message.into(), hint.into());
        Problem::new(&finding, &self.sources)
    }
}

impl Document {
    fn locate(&self, address: &Address, path: &[&str]) -> Option<Span> {
        let (_, rest) = address.as_str().split_once('.')?;
        let (kind, name) = rest.split_once('.')?;
        if let [KEY, rest @ ..] = path
            && let Some(part) = block::part_for(rest)
            && let Some(entry) = self.root().at([KEY, part]).and_then(|part| part.entry(name))
        {
            return Some(block::locate(entry, rest));
        }
        let section = match kind {
            "network" if path.first() == Some(&KEY) => {
                return Some(self.root().entry(KEY)?.key_span);
            }
            "node" | "network" => return self.in_node(name, path),
            "feature" => return self.in_binding(name, section::FEATURES, path),
            "condition" => return self.in_binding(name, section::CONDITIONS, path),
            "inject-binding" => return self.in_binding(name, section::INJECTS, path),
            "domain-controller" => {
                return Some(self.pair(name, section::DOMAINS, section::NODES)?.0.key_span);
            }
            "content" => section::CONTENT,
            "account" => section::ACCOUNTS,
            "generated-artifact" => section::ARTIFACTS,
            "persistent-volume" => section::VOLUMES,
            "proposition" => section::PROPOSITIONS,
            "assertion" => section::ASSERTIONS,
            "objective" => section::OBJECTIVES,
            "inject" => section::INJECTS,
            "event" => section::EVENTS,
            "script" => section::SCRIPTS,
            "story" => section::STORIES,
            "workflow" => section::WORKFLOWS,
            _ => return None,
        };
        let path = match path {
            ["spec", rest @ ..] => rest,
            ["target_node" | "target_address", ..] if kind == "content" => &["target"],
            ["node_name" | "target_address", ..] => &["node"],
            ["domain_topology", ..] => &["domain_ref"],
            path => path,
        };
        Some(descend(self.find(section, name)?, path))
    }

    fn in_node(&self, name: &str, path: &[&str]) -> Option<Span> {
        let node = self.find(section::NODES, name)?;
        let infrastructure = self.find(section::INFRASTRUCTURE, name).unwrap_or(node);
        Some(match path {
            ["spec", "infrastructure", rest @ ..] => descend(infrastructure, rest),
            ["count"] => descend(infrastructure, path),
            ["spec", "node", rest @ ..] => descend(node, rest),
            ["node_kind"] => descend(node, &["type"]),
            ["os_family"] => descend(node, &["os"]),
            path => descend(node, path),
        })
    }

    /// A node lists what is bound to it in a field that is named after the section.
    fn in_binding(&self, name: &str, section: Section, path: &[&str]) -> Option<Span> {
        let (node, template) = self.pair(name, section::NODES, section)?;
        Some(match path {
            ["spec", "template", rest @ ..] => descend(template, rest),
            _ => descend(node, &[section, &template.key]),
        })
    }

    /// Two declarations whose names, which may hold dots themselves, are joined by a dot.
    fn pair(&self, joined: &str, first: Section, second: Section) -> Option<(&Entry, &Entry)> {
        joined.match_indices('.').find_map(|(dot, _)| {
            let first = self.find(first, &joined[..dot])?;
            Some((first, self.find(second, &joined[dot + 1..])?))
        })
    }
}
