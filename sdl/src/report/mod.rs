//! Collects what is wrong while a scenario is read, so that one run can tell all of it.

pub(crate) mod code;
mod problem;
mod secrets;
mod sources;
mod unparsed;

use std::collections::HashMap;

use plumbline_contracts::Fix;
pub(crate) use problem::Finding;
pub use problem::{Problem, Problems, Severity};
pub(crate) use secrets::{hide_secrets, is_like};
pub(crate) use sources::Sources;

use crate::limits::{self, Limit};
use crate::tree::{Node, Span, Value};

/// Comparisons spent on "did you mean", which is quadratic when every name is wrong.
const SUGGESTION_WORK: usize = 200_000;
const LONGEST_QUOTE: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Reporter {
    pub sources: Sources,
    errors: Vec<Finding>,
    /// Each warning once, with the number of other places that it applies to.
    warnings: Vec<(Finding, usize)>,
    warning_by_message: HashMap<String, usize>,
    over_limit: bool,
    suggestion_work: usize,
}

impl Reporter {
    /// A report on files that have been read already.
    pub(crate) fn about(sources: Sources) -> Self {
        Self { sources, ..Self::default() }
    }

    pub(crate) fn error(
        &mut self,
        code: &'static str,
        span: Span,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) {
        self.add(Finding::error(code, span, message.into(), hint.into()));
    }

    /// An error that `fix` gets past.
    pub(crate) fn fixable(
        &mut self,
        code: &'static str,
        span: Span,
        message: impl Into<String>,
        hint: &str,
        fix: Fix,
    ) {
        let error = Finding::error(code, span, message.into(), hint.into());
        self.add(Finding { fix: Some(fix), ..error });
    }

    fn add(&mut self, mut error: Finding) {
        // A mistake under an anchor comes back with every alias.
        let is_same = |known: &Finding| known.span == error.span && known.message == error.message;
        if self.is_full() || self.errors.iter().any(is_same) {
            return;
        }
        if self.errors.len() == limits::PROBLEMS {
            error.message = "there are more errors than the 1,000 that are listed".into();
            error.hint = "fix those, then run this again".into();
            error.fix = None;
        }
        self.errors.push(error);
    }

    pub(crate) fn warn(
        &mut self,
        code: &'static str,
        span: Span,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) {
        let message = message.into();
        if let Some(&index) = self.warning_by_message.get(&message) {
            self.warnings[index].1 += 1;
        } else if self.warnings.len() < limits::PROBLEMS {
            self.warning_by_message.insert(message.clone(), self.warnings.len());
            let finding = Finding::error(code, span, message, hint.into());
            self.warnings.push((Finding { severity: Severity::Warning, ..finding }, 0));
        }
    }

    /// Reports the first limit that is passed. Reading should stop soon after.
    pub(crate) fn over(&mut self, limit: Limit, span: Span) {
        if !std::mem::replace(&mut self.over_limit, true) {
            self.error(code::LIMIT, span, limit.message(), limit.hint());
        }
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.over_limit
    }

    /// Whether further errors would go unlisted.
    pub(crate) fn is_full(&self) -> bool {
        self.errors.len() > limits::PROBLEMS
    }

    pub(crate) fn error_count(&self) -> usize {
        self.errors.len()
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// A value, for use in a message. A variable's value is never shown, as it may be a secret.
    pub(crate) fn quote(&self, node: &Node) -> String {
        match (&node.substitution, &node.value) {
            (Some(substitution), _) => {
                format!("the value of {}", self.quote_typed(&substitution.typed, node.span))
            }
            (None, _) if node.is_blank() => "nothing".into(),
            (None, Value::Scalar(text, _)) => self.quote_text(text, node.span),
            (None, Value::List(_)) => "a list".into(),
            (None, Value::Map(_)) => "a mapping".into(),
            (None, Value::Invalid) => "this value".into(),
        }
    }

    /// Text that stands at `span`, for use in a message.
    pub(crate) fn quote_text(&self, text: &str, span: Span) -> String {
        if self.sources.interpolated.contains(&span) {
            "this value".into()
        } else {
            self.quote_typed(text, span)
        }
    }

    fn quote_typed(&self, text: &str, span: Span) -> String {
        if self.sources.is_hidden(span) { format!("`{}`", sources::MASK) } else { quoted(text) }
    }

    /// The candidate that `typed` is most likely a slip for.
    pub(crate) fn closest<'a>(
        &mut self,
        typed: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> Option<&'a str> {
        if typed.len() > 2 * LONGEST_QUOTE {
            return None;
        }
        let typed = typed.trim().to_lowercase();
        let tolerance = (typed.len() / 3).max(1);
        let affordable = SUGGESTION_WORK.saturating_sub(self.suggestion_work);
        candidates
            .into_iter()
            .take(affordable)
            .inspect(|_| self.suggestion_work += 1)
            .filter(|candidate| candidate.len().abs_diff(typed.len()) <= tolerance)
            .map(|candidate| (strsim::osa_distance(&typed, candidate), candidate))
            .filter(|(distance, _)| *distance <= tolerance && *distance < typed.len())
            .min_by_key(|(distance, _)| *distance)
            .map(|(_, candidate)| candidate)
    }

    /// "did you mean", or else the given hint.
    pub(crate) fn suggest<'a>(
        &mut self,
        typed: &str,
        candidates: impl IntoIterator<Item = &'a str>,
        otherwise: impl Into<String>,
    ) -> String {
        self.closest(typed, candidates).map_or_else(|| otherwise.into(), did_you_mean)
    }

    /// Every problem in the order of the files, and the files.
    pub(crate) fn finish(self) -> (Vec<Problem>, Sources) {
        let warnings = self.warnings.into_iter().map(|(mut finding, others)| {
            if others > 0 {
                finding.message += &format!(" (here and in {others} more)");
            }
            finding
        });
        let mut findings: Vec<Finding> = warnings.chain(self.errors).collect();
        findings.sort_by_key(|finding| (finding.span.file, finding.span.start));
        let problems = findings.iter().map(|finding| Problem::new(finding, &self.sources));
        (problems.collect(), self.sources)
    }
}

pub(crate) fn did_you_mean(name: &str) -> String {
    format!("did you mean {}?", quoted(name))
}

/// A name between backticks, cut if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((cut, _)) => format!("`{}...`", &text[..cut]),
        None => format!("`{text}`"),
    }
}

/// "`a`, `b` or `c`", cut if it is long.
pub(crate) fn one_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 20;
    let mut names: Vec<String> = names.into_iter().take(MOST + 1).map(quoted).collect();
    if let Some(extra) = names.get_mut(MOST) {
        *extra = "others".into();
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => names.concat(),
    }
}
