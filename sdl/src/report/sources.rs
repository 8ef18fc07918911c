//! The text of a scenario's files, and the one way in which it is shown: masked, escaped and cut.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::unparsed;
use crate::look_alike;
use crate::tree::Span;

pub(super) const MASK: &str = "***";
/// Bytes of a long line that are shown before the place of a problem, and from there on.
const BEFORE: usize = 100;
const AFTER: usize = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    files: Vec<File>,
    /// Values that variables were put into, so that they are no longer the text that stands there.
    pub interpolated: HashSet<Span>,
    /// Which of the files has a scenario's `x-plumbline` alone.
    pub block_file: Option<usize>,
}

#[derive(Clone, derive_more::Debug, Default)]
#[debug("{name:?}")]
struct File {
    name: String,
    text: Arc<str>,
    line_starts: OnceLock<Vec<u32>>,
    /// Secret ranges that do not overlap, from start to end.
    hidden: BTreeMap<usize, usize>,
    /// Whether the file was parsed, so that `hidden` is known to be complete.
    is_parsed: bool,
}

/// Where a span is, in a user's terms.
pub(super) struct Place<'a> {
    pub file: &'a str,
    pub line: usize,
    pub column: usize,
    pub excerpt: String,
    pub underline: Range<usize>,
    /// A character at or near it that is not what it seems.
    pub look_alike: Option<String>,
}

impl Sources {
    /// Adds a file and returns the place where it starts.
    pub(crate) fn add(&mut self, name: &str, text: Arc<str>) -> Span {
        let file = self.next_file();
        self.files.push(File { name: name.into(), text, ..File::default() });
        Span::new(file, 0, 0)
    }

    /// The number that the next file will get.
    pub(crate) fn next_file(&self) -> u32 {
        u32::try_from(self.files.len()).unwrap_or(u32::MAX)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().map(|file| (&*file.name, &*file.text))
    }

    pub(crate) fn text(&self, file: u32) -> Arc<str> {
        self.files[file as usize].text.clone()
    }

    pub(crate) fn hide(&mut self, span: Span) {
        let file = &mut self.files[span.file as usize];
        let start = span.start as usize;
        let end = span.end as usize;
        if start < end && !file.is_hidden(start) {
            file.hidden.insert(start, end);
        }
    }

    pub(crate) fn set_parsed(&mut self, file: u32) {
        self.files[file as usize].is_parsed = true;
    }

    pub(crate) fn is_hidden(&self, span: Span) -> bool {
        self.files[span.file as usize].is_hidden(span.start as usize)
    }

    pub(crate) fn line(&self, span: Span) -> usize {
        self.files[span.file as usize].line_at(span.start as usize).0
    }

    pub(super) fn place(&self, span: Span) -> Place<'_> {
        let file = &self.files[span.file as usize];
        let start = file.text.floor_char_boundary(span.start as usize);
        let (line, bounds) = file.line_at(start);
        let column = file.text[bounds.start..start].chars().count() + 1;
        let look_alike = file.look_alike(bounds.clone(), start);
        let (excerpt, underline) = file.excerpt(bounds, start..span.end as usize);
        Place { file: &file.name, line, column, excerpt, underline, look_alike }
    }
}

impl File {
    fn is_hidden(&self, offset: usize) -> bool {
        self.hidden.range(..=offset).next_back().is_some_and(|(_, end)| offset < *end)
    }

    /// The number and the bounds of the line that holds `offset`.
    fn line_at(&self, offset: usize) -> (usize, Range<usize>) {
        let starts = self.line_starts.get_or_init(|| {
            let breaks = (1..).zip(self.text.bytes()).filter(|(_, byte)| *byte == b'\n');
            std::iter::once(0).chain(breaks.map(|(next, _)| next)).collect()
        });
        let line = starts.partition_point(|start| *start as usize <= offset);
        let end = starts.get(line).map_or(self.text.len(), |next| *next as usize - 1);
        (line, starts[line - 1] as usize..end)
    }

    /// The part of `line` that is shown for a problem at `offset`.
    fn shown(&self, line: &Range<usize>, offset: usize) -> Range<usize> {
        let from = self.text.ceil_char_boundary(offset.saturating_sub(BEFORE).max(line.start));
        from..self.text.floor_char_boundary((offset + AFTER).min(line.end))
    }

    fn look_alike(&self, line: Range<usize>, offset: usize) -> Option<String> {
        let shown = self.shown(&line, offset);
        let characters = self.text[shown.clone()].char_indices();
        let open = characters.filter(|(at, _)| !self.is_hidden(shown.start + at));
        let text: String = open.map(|(_, character)| character).collect();
        // A comment may hold anything.
        look_alike(text.split(" # ").next()?)
    }

    fn excerpt(&self, line: Range<usize>, marked: Range<usize>) -> (String, Range<usize>) {
        let masked_from =
            if self.is_parsed { line.end } else { unparsed::safe_until(&self.text, line.clone()) };
        let Range { start: from, end: to } = self.shown(&line, marked.start);
        let mut excerpt = String::from(if from > line.start { "..." } else { "" });
        let mut underline: Option<Range<usize>> = None;
        let mut masking = false;
        for (offset, character) in self.text[from..to].char_indices() {
            let offset = from + offset;
            let hidden = offset >= masked_from || self.is_hidden(offset);
            let before = excerpt.len();
            if !hidden {
                push_escaped(&mut excerpt, character);
            } else if !masking {
                excerpt.push_str(MASK);
            }
            masking = hidden;
            if offset == marked.start {
                let width = if hidden { MASK.len() } else { excerpt.len() - before };
                underline = Some(excerpt.len() - width..excerpt.len());
            } else if offset < marked.end
                && let Some(underline) = &mut underline
            {
                underline.end = excerpt.len();
            }
        }
        let underline = underline.unwrap_or(excerpt.len()..excerpt.len());
        if to < line.end {
            excerpt.push_str("...");
        }
        (excerpt, underline)
    }
}

/// Text in which nothing can steer a terminal, reorder a line or hide from the eye.
pub(super) fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    text.chars().for_each(|character| push_escaped(&mut out, character));
    out
}

fn push_escaped(out: &mut String, character: char) {
    // Rust's own escaping knows which characters do not print; it also escapes these three.
    if matches!(character, '\\' | '"' | '\'') {
        out.push(character);
    } else {
        out.extend(character.escape_debug());
    }
}
