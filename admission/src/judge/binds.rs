//! The copies that stand for bind mounts.

use plumbline_contracts::Digest;
use plumbline_contracts::observed::{BindFacts, FileKind, GuestFacts, Observed};
use plumbline_projection::{BindCopy, BindEntry, Body, Node};

use super::placements::NO_SECRET;
use super::{At, Finding, Judge};
use crate::Subject;

/// How many differing paths a check names.
const NAMED: usize = 3;

impl Judge<'_> {
    /// One check for the whole of it. As with other content, a file that was added beside the copied ones is no drift.
    pub(super) fn bind(
        &mut self,
        at: At<'_>,
        bind: &BindCopy,
        node: &Node,
        seen: &Observed<GuestFacts>,
    ) {
        let finding = match seen.value().and_then(|facts| facts.binds.get(&bind.path)) {
            None => Finding::Missing,
            Some(facts) if node.hooks.is_placed_once(&bind.path) => {
                return self.given(at, &bind.path, facts.version == bind.version.hex(), seen);
            }
            Some(facts) if bind.read_only => self.compare_copy(bind, facts),
            Some(facts) if facts.version == bind.version.hex() => {
                Finding::of(true, "recorded as copied, and the service's own since")
            }
            Some(_) => Finding::of(false, "a copy of another version"),
        };
        self.check(at, Subject::File(bind.path.clone()), "a copy of its source", seen, |_| finding);
    }

    fn compare_copy(&self, bind: &BindCopy, facts: &BindFacts) -> Finding {
        let mut differing = Vec::new();
        for (relative, entry) in &bind.entries {
            let found = facts.found.get(relative);
            let is_same = match entry {
                BindEntry::Link(text) => {
                    found.is_some_and(|it| it.0 == FileKind::Link(text.clone()))
                }
                BindEntry::Plain { body, mode, .. } => match self.kind_of(body) {
                    Some(kind) => found == Some(&(kind, *mode)),
                    None => return Finding::Unknown(NO_SECRET.to_owned()),
                },
            };
            if !is_same {
                let how = if found.is_some() { "differs" } else { "is missing" };
                differing.push(format!("{} {how}", bind.path_of(relative)));
            }
        }
        if differing.is_empty() {
            return Finding::of(true, "the same as its source");
        }
        if differing.len() > NAMED {
            let more = differing.split_off(NAMED).len();
            differing.push(format!("and {more} more"));
        }
        Finding::Differs(differing.join(", "))
    }

    /// What a guest would report of `body`, unless its secret is lost.
    pub(super) fn kind_of(&self, body: &Body) -> Option<FileKind> {
        match body {
            Body::Directory => Some(FileKind::Directory),
            Body::Text(text) => Some(FileKind::File(Digest::of(text))),
            Body::Blob(digest) => Some(FileKind::File(digest.clone())),
            Body::Secret(id) => {
                self.secrets.get(id).map(|it| FileKind::File(Digest::of(it.expose())))
            }
        }
    }
}
