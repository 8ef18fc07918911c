//! An error or a warning as a user sees it.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use derive_more::{Deref, Display, IntoIterator};
use plumbline_contracts::Fix;
use serde::Serialize;

use super::sources::{Sources, escaped};
use crate::tree::Span;

/// Whether a problem stops the scenario from being used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The scenario is refused.
    Error,
    /// The scenario is read, in the way that the message says.
    Warning,
}

/// A problem that does not know its line yet.
#[derive(Debug)]
pub(crate) struct Finding {
    pub severity: Severity,
    pub code: &'static str,
    pub span: Span,
    pub message: String,
    pub hint: String,
    pub fix: Option<Fix>,
}

impl Finding {
    pub(crate) fn error(code: &'static str, span: Span, message: String, hint: String) -> Self {
        Self { severity: Severity::Error, code, span, message, hint, fix: None }
    }
}

/// One thing that is wrong with a scenario. Its text is safe to print and shows no secret.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize)]
#[display("{}", self.render(false, |_| None))]
#[non_exhaustive]
pub struct Problem {
    /// An error or a warning.
    pub severity: Severity,
    /// A stable name for the kind of problem, such as `sdl.unknown-field`.
    pub code: String,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub hint: String,
    /// The action or setting that the hint speaks of.
    #[serde(skip)]
    pub fix: Option<Fix>,
    /// The file, as it was named to the reader.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// The column in characters, counted from 1.
    pub column: usize,
    /// That line, with secrets masked, and cut if it is long.
    pub source_line: String,
    #[serde(skip)]
    underline: Range<usize>,
}

impl Problem {
    pub(crate) fn new(finding: &Finding, sources: &Sources) -> Self {
        let place = sources.place(finding.span);
        let hint = match place.look_alike {
            Some(found) if finding.severity == Severity::Error => {
                format!("this line has {found}, so retype it; or {}", finding.hint)
            }
            _ => finding.hint.clone(),
        };
        Self {
            severity: finding.severity,
            fix: finding.fix.clone(),
            code: finding.code.into(),
            message: escaped(&finding.message),
            hint: escaped(&hint),
            file: escaped(place.file),
            line: place.line,
            column: place.column,
            source_line: place.excerpt,
            underline: place.underline,
        }
    }

    /// The problem with its source line, for a terminal. `Display` gives the same with no colour and no advice.
    ///
    /// What `advice` says of its [`Fix`], such as a flag to pass, is added as a `hint:` line.
    pub fn render(&self, colour: bool, advice: impl Fn(&Fix) -> Option<String>) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        // The excerpt is masked and cut, so the true column is given apart from it.
        let origin = Origin::path(&self.file).line(self.line).char_column(self.column);
        let mut group =
            Group::with_title(level.primary_title(&self.message).id(&self.code)).element(origin);
        let has_snippet =
            !self.source_line.is_empty() && self.source_line.get(self.underline.clone()).is_some();
        if has_snippet {
            group = group.element(
                Snippet::source(&self.source_line)
                    .line_start(self.line)
                    .annotation(AnnotationKind::Primary.span(self.underline.clone())),
            );
        }
        if !self.hint.is_empty() {
            group = group.element(Level::HELP.message(&self.hint));
        }
        if let Some(advice) = self.fix.as_ref().and_then(advice) {
            group = group.element(Level::HELP.with_name("hint").message(advice));
        }
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let text = renderer.term_width(usize::from(u16::MAX)).render(&[group]);
        // Under the title, the origin and a rule, the renderer names the snippet's file, which is blank.
        let is_blank_origin =
            |index: usize, line: &str| index == 3 && has_snippet && line.contains(":::");
        let lines = text.lines().enumerate().filter(|(index, line)| !is_blank_origin(*index, line));
        lines.map(|(_, line)| line).collect::<Vec<_>>().join("\n")
    }
}

/// Why a scenario was refused: its errors and warnings, in the order of its files.
#[derive(Clone, Debug, PartialEq, Eq, Deref, IntoIterator, Serialize, thiserror::Error)]
#[deref(forward)]
#[error("{}", self.render(false, |_| None))]
#[serde(transparent)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// Every problem as [`Problem::render`] gives it, with a blank line between two.
    pub fn render(&self, colour: bool, advice: impl Fn(&Fix) -> Option<String>) -> String {
        self.iter().map(|problem| problem.render(colour, &advice)).collect::<Vec<_>>().join("\n\n")
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        Self(problems.into_iter().collect())
    }
}
