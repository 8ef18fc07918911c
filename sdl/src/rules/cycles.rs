//! Finds declarations that each have to come before the other.

use std::collections::HashMap;
use std::hash::Hash;

use super::{DomainTopology, Rules, shared_namespace};
use crate::document::Document;
use crate::report::{code, quoted};
use crate::schema::{Section, Target, section};
use crate::tree::{Node, Span};

/// A declaration: its section and its name.
type Vertex<'a> = (Section, &'a str);

#[derive(Clone, Copy)]
enum Mark {
    /// On the current path, at this depth.
    Open(usize),
    Done,
}

impl<'a> Rules<'a, '_> {
    pub(super) fn cycles(&mut self, topology: &DomainTopology<'a>) {
        let document = self.document;
        for (sections, hint) in [
            (
                &[
                    section::NODES,
                    section::FEATURES,
                    section::CONTENT,
                    section::ARTIFACTS,
                    section::VOLUMES,
                ][..],
                "remove one step; a link between two switches works both ways",
            ),
            (&[section::OBJECTIVES], "remove one of them from a `depends_on`"),
            (
                &[section::WORKFLOWS],
                "a workflow cannot call or compensate with itself, even indirectly",
            ),
        ] {
            let roots =
                sections.iter().flat_map(|s| document.section(s).iter().map(|e| (*s, &*e.key)));
            let edges = |vertex| prerequisites(document, vertex, topology);
            self.search(roots, edges, |(_, name)| name, hint);
        }
    }

    /// Reports each cycle. If there is none, returns what `roots` lead to, each after all that it leads to.
    ///
    /// A depth-first search with a stack of its own, since a chain may be as long as the scenario.
    pub(super) fn search<V: Copy + Eq + Hash>(
        &mut self,
        roots: impl IntoIterator<Item = V>,
        edges_of: impl Fn(V) -> Vec<(V, Span)>,
        name: impl Fn(V) -> &'a str,
        hint: &str,
    ) -> Option<Vec<V>> {
        let mut marks: HashMap<V, Mark> = HashMap::new();
        let mut path = Vec::new();
        let mut finished = Vec::new();
        let mut has_a_cycle = false;
        for root in roots {
            if marks.contains_key(&root) {
                continue;
            }
            marks.insert(root, Mark::Open(0));
            path.push((root, edges_of(root).into_iter()));
            while let Some((vertex, edges)) = path.last_mut() {
                let Some((next, span)) = edges.next() else {
                    marks.insert(*vertex, Mark::Done);
                    finished.push(*vertex);
                    path.pop();
                    continue;
                };
                match marks.get(&next) {
                    Some(Mark::Done) => {}
                    Some(&Mark::Open(depth)) => {
                        has_a_cycle = true;
                        self.cycle(path[depth..].iter().map(|(it, _)| name(*it)), span, hint);
                    }
                    None => {
                        marks.insert(next, Mark::Open(path.len()));
                        path.push((next, edges_of(next).into_iter()));
                    }
                }
            }
        }
        if has_a_cycle { None } else { Some(finished) }
    }

    fn cycle(&mut self, names: impl ExactSizeIterator<Item = &'a str>, span: Span, hint: &str) {
        const SHOWN: usize = 8;
        let hidden = names.len().saturating_sub(SHOWN);
        let mut steps: Vec<String> = names.take(SHOWN).map(quoted).collect();
        if hidden > 0 {
            steps.push(format!("{hidden} more"));
        }
        steps.extend(steps.first().cloned());
        let message = format!("these depend on one another in a cycle: {}", steps.join(" -> "));
        self.report.error(code::CYCLE, span, message, hint);
    }
}

fn prerequisites<'a>(
    document: &'a Document,
    (section, name): Vertex<'a>,
    topology: &DomainTopology<'a>,
) -> Vec<(Vertex<'a>, Span)> {
    let Some(fields) = document.find(section, name).map(|entry| &entry.node) else {
        return Vec::new();
    };
    let edge = |target, reference: &Node| {
        let (section, entry) = document.resolve(target, reference)?;
        Some(((section, &*entry.key), reference.span))
    };
    let edges = |target, list: &[Node]| list.iter().filter_map(|item| edge(target, item)).collect();
    match section {
        section::NODES => {
            let entry = document.find(section::INFRASTRUCTURE, name).map(|entry| &entry.node);
            let lists =
                entry.into_iter().flat_map(|e| [e.items_of("dependencies"), e.items_of("links")]);
            let mut all: Vec<_> =
                lists.flatten().filter_map(|r| edge(Target::Bare(section), r)).collect();
            all.extend(shared_namespace(fields).and_then(|r| edge(Target::Qualified(section), r)));
            if let Some(place) = topology.of_node.get(name).filter(|place| !place.is_controller) {
                all.extend(place.controllers.iter().map(|name| ((section, *name), place.span)));
            }
            all
        }
        section::FEATURES => edges(Target::Bare(section), fields.items_of("dependencies")),
        section::CONTENT => {
            let earlier = fields.items_at(["service_materialization", "ordering_content_refs"]);
            edges(Target::Bare(section), earlier)
        }
        section::OBJECTIVES => edges(Target::Bare(section), fields.items_of("depends_on")),
        section::WORKFLOWS => {
            let steps = fields.entries_of("steps").iter().map(|step| &step.node);
            let started = steps.flat_map(|it| [it.get("workflow"), it.get("compensate_with")]);
            started.flatten().filter_map(|name| edge(Target::Bare(section), name)).collect()
        }
        _ => edges(Target::Stateful, fields.items_of("ordering_dependencies")),
    }
}
