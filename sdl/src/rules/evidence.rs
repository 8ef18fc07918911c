//! Rules for evidence requirements.

use super::Rules;
use super::evaluation::readable;
use crate::limits::{self, Limit};
use crate::report::one_of;
use crate::schema::section;
use crate::tree::Entry;

/// A requirement has at least one field of each group.
const DIMENSIONS: &[&[&str]] = &[
    &["source_refs", "source_class"],
    &["scope_refs", "scope"],
    &["window", "trigger_ref", "boundary_ref", "boundary_kind"],
    &["channel", "channel_refs", "boundary_kind"],
];

const RECORD: &str = "experiment-evidence-record-v1";
const EVENT_STREAM: &str = "participant-behavior-history-event-stream-v1";

impl Rules<'_, '_> {
    pub(super) fn evidence(&mut self) {
        let mut scopes = 0;
        for requirement in readable(self.document.section(section::EVIDENCE)) {
            let fields = &requirement.node;
            for group in DIMENSIONS {
                if group.iter().all(|field| fields.filled(field).is_none()) {
                    let message =
                        format!("an evidence requirement needs {}", one_of(group.iter().copied()));
                    self.missing(requirement.key_span, message, "add one of them");
                }
            }
            self.together(requirement, "output_contract", "field_selectors");
            self.together(requirement, "capture_spec_ref", "capture_requirement_ref");
            self.output_contract(requirement);
            let sources = fields.one_or_more("source_refs").len();
            scopes += match fields.one_or_more("scope_refs").len() {
                0 => sources.max(1),
                named => named,
            };
            if scopes > limits::EVIDENCE_SCOPES || sources > limits::EVIDENCE_SOURCES {
                self.report.over(Limit::Evidence, requirement.key_span);
            }
        }
    }

    fn output_contract(&mut self, requirement: &Entry) {
        let fields = &requirement.node;
        match fields.text_of("output_contract") {
            None | Some("" | EVENT_STREAM) => {}
            Some(RECORD) => {
                let mut types = fields.one_or_more("media_types").iter();
                if let Some(lines) = types.find(|it| it.text() == Some("application/jsonl")) {
                    let message = "this `output_contract` has another media type";
                    self.conflict(lines.span, message, "write `application/json`");
                }
            }
            Some(_) => {
                let hint = format!("use {}", one_of([RECORD, EVENT_STREAM]));
                self.conflict(fields.span_of("output_contract"), "there is no such contract", hint);
            }
        }
    }

    /// Refuses a declaration that has only one of two fields.
    pub(super) fn together(&mut self, declaration: &Entry, one: &str, other: &str) {
        for (field, needed) in [(one, other), (other, one)] {
            if let Some(entry) = declaration.node.filled(field)
                && declaration.node.filled(needed).is_none()
            {
                let message = format!("`{field}` needs `{needed}`");
                self.missing(entry.key_span, message, "write both, or neither");
            }
        }
    }
}
