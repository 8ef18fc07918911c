//! The same work on many ranges. One that fails stops no other, and fails the command.

use std::num::NonZero;

use futures_util::{StreamExt, stream};
use plumbline_contracts::RangeName;
use plumbline_runtime::{Monitor, Seat};
use serde::Serialize;
use serde_json::json;

use crate::failure::{DONE, FAILED, Failure, Result};
use crate::settings::Settings;
use crate::{hints, show, terminal};

/// What became of one range.
#[derive(Serialize)]
pub(super) struct Done {
    pub(super) range: RangeName,
    /// Whose seat it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    pub(super) ok: bool,
    result: String,
}

/// A range, or a seat.
pub(super) trait Subject {
    fn range(&self) -> &RangeName;

    fn holder(&self) -> Option<&str> {
        None
    }
}

impl Subject for RangeName {
    fn range(&self) -> &RangeName {
        self
    }
}

impl Subject for Seat {
    fn range(&self) -> &RangeName {
        &self.range
    }

    fn holder(&self) -> Option<&str> {
        Some(&self.name)
    }
}

pub(super) fn at_once() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).clamp(2, 16)
}

/// Tells what becomes of each as it ends, and returns that in their order. Once `monitor` is cancelled, no more begin.
pub(super) async fn run<T: Subject>(
    subjects: &[T],
    at_once: usize,
    monitor: &Monitor,
    work: impl AsyncFn(&T) -> Result<String>,
) -> Vec<Done> {
    let work = async |(index, subject): (usize, &T)| {
        let ended = if monitor.is_cancelled() {
            Err(Failure::failed("not begun, since the command was interrupted"))
        } else {
            work(subject).await
        };
        let done = Done {
            range: subject.range().clone(),
            name: subject.holder().map(str::to_owned),
            ok: ended.is_ok(),
            result: ended.unwrap_or_else(|failure| explain(&failure)),
        };
        let holder = done.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let mark = if done.ok { "" } else { "FAILED: " };
        terminal::tell(&format!("{}{holder}: {mark}{}", done.range, done.result));
        (index, done)
    };
    let ended = stream::iter(subjects.iter().enumerate()).map(work).buffer_unordered(at_once);
    let mut ended: Vec<_> = ended.collect().await;
    ended.sort_by_key(|(index, _)| *index);
    ended.into_iter().map(|(_, done)| done).collect()
}

fn explain(failure: &Failure) -> String {
    let hints = failure.what.fixes.iter().map(|fix| format!("hint: {}", hints::hint(fix, "")));
    let problems = failure.problems.iter().map(|problem| problem.message.clone());
    let lines = [failure.text()].into_iter().chain(problems).chain(hints);
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n  ")
}

/// One line on those that failed, if any did.
pub(super) fn failures(all: &[Done]) -> Option<String> {
    let failed = all.iter().filter(|done| !done.ok);
    let failed: Vec<_> = failed.map(|done| done.range.to_string()).collect();
    if failed.is_empty() {
        return None;
    }
    Some(format!(
        "{} of {} failed: {}",
        failed.len(),
        show::count(all.len(), "range"),
        show::some(&failed)
    ))
}

/// Prints the sum, and returns the exit status.
pub(super) fn show(settings: &Settings, all: &[Done]) -> Result<u8> {
    let failures = failures(all);
    let status = if failures.is_none() { DONE } else { FAILED };
    let answer = json!({"ok": failures.is_none(), "ranges": all});
    let text =
        failures.unwrap_or_else(|| format!("{}, and none failed", show::count(all.len(), "range")));
    show::done(settings, &answer, &text).map(|_| status)
}
