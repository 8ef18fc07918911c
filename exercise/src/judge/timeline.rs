//! The moments of a run that people care about.

use std::fmt::Display;

use super::Judge;
use crate::{Moment, MomentKind, Tone};

/// A probe that flaps could otherwise fill the memory.
const MOST_READINGS: u64 = 10_000;
const LONGEST_DETAIL: usize = 240;

#[derive(Debug, Default)]
pub(super) struct Timeline {
    pub(super) moments: Vec<Moment>,
    readings: u64,
}

impl Timeline {
    pub(super) fn omitted_readings(&self) -> u64 {
        self.readings.saturating_sub(MOST_READINGS)
    }
}

impl Judge {
    pub(super) fn note(
        &mut self,
        kind: MomentKind,
        name: &str,
        what: impl Display,
        detail: &str,
        tone: Tone,
    ) {
        if kind == MomentKind::Reading {
            self.timeline.readings += 1;
            if self.timeline.omitted_readings() > 0 {
                return;
            }
        }
        self.timeline.moments.push(Moment {
            at: self.at,
            time: self.time(self.at),
            kind,
            name: name.to_owned(),
            what: what.to_string(),
            detail: shortened(detail),
            tone,
        });
    }
}

pub(super) fn shortened(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(LONGEST_DETAIL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
