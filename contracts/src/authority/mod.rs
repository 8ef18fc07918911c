//! Realization authority: how much a backend may choose, per resource and concern.
//!
//! On the wire every node has 68 rows that differ from its neighbour's only in the node's name. Here
//! a row is a shared [`Grant`] and a [`Subject`], and is spelt out only while it is written or hashed.

mod constraint;
mod grant;
mod kinds;
mod terms;
mod wire;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use constraint::{Bound, Document, Posture, SubstrateConstraint, ValueDomain};
pub use grant::{Grant, Scope, Subject};
pub use kinds::Kind;
pub use terms::{Mode, Provenance, Source, VerificationScope};
pub(crate) use wire::Rows;

use crate::Address;

/// A subject of one [`Authority`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubjectId(usize);

/// A plan's authority rows, in order.
#[derive(Clone, Debug, Default)]
pub struct Authority {
    subjects: Vec<Subject>,
    ids: HashMap<Subject, SubjectId>,
    runs: Vec<(Arc<Grant>, Range<usize>)>,
}

impl Authority {
    /// Names a subject. Rows take the least room when they are pushed in the order that subjects were named.
    pub fn subject(&mut self, address: Address, path: String) -> SubjectId {
        *self.ids.entry(Subject { address, path }).or_insert_with_key(|subject| {
            self.subjects.push(subject.clone());
            SubjectId(self.subjects.len() - 1)
        })
    }

    /// Appends a row.
    pub fn push(&mut self, SubjectId(subject): SubjectId, grant: &Arc<Grant>) {
        match self.runs.last_mut() {
            Some((last, run))
                if run.end == subject && (Arc::ptr_eq(last, grant) || last == grant) =>
            {
                run.end += 1
            }
            _ => self.runs.push((Arc::clone(grant), subject..subject + 1)),
        }
    }

    /// The rows in order, as runs of subjects that share a grant.
    pub fn runs(&self) -> impl Iterator<Item = (&Arc<Grant>, &[Subject])> {
        self.runs.iter().map(|(grant, run)| (grant, &self.subjects[run.clone()]))
    }

    /// The rows in order.
    pub fn rows(&self) -> impl Iterator<Item = (&Subject, &Grant)> {
        self.runs()
            .flat_map(|(grant, subjects)| subjects.iter().map(move |subject| (subject, &**grant)))
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}

impl PartialEq for Authority {
    fn eq(&self, other: &Self) -> bool {
        self.rows().eq(other.rows())
    }
}
