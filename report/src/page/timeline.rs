//! What happened in a run: a lane for each inject, objective and condition, and then a list.

use std::collections::BTreeMap;

use maud::{Markup, html};
use plumbline_contracts::printable;
use plumbline_exercise::{Millis, Moment, MomentKind, RunResult, Tone};

const LANE_KINDS: [MomentKind; 3] =
    [MomentKind::Inject, MomentKind::Objective, MomentKind::Reading];
/// Of each kind. Those in which the most happened are drawn.
const MOST_LANES: usize = 24;
/// The list has the last of the readings, and all else.
const MOST_READINGS: usize = 400;
/// Up to this many moments, the list is unfolded.
const FEW: usize = 60;

pub(super) fn section(run: &RunResult) -> Markup {
    let length = run.timeline.last().map_or(0, |last| last.at).max(1);
    let is_a_reading = |moment: &Moment| moment.kind == MomentKind::Reading;
    let readings = run.timeline.iter().filter(|it| is_a_reading(it)).count();
    let skipped = readings.saturating_sub(MOST_READINGS);
    let mut to_skip = skipped;
    let mut listed = Vec::new();
    for moment in &run.timeline {
        if to_skip > 0 && is_a_reading(moment) {
            to_skip -= 1;
        } else {
            listed.push(moment);
        }
    }
    let left_out = skipped as u64 + run.omitted_readings;
    html! {
        h3 { "Timeline" }
        .lanes {
            @for kind in LANE_KINDS { (lanes(run, kind, length)) }
            span {} .axis.quiet { span { (clock(0)) } span { (clock(length / 2)) } span { (clock(length)) } }
        }
        p.quiet { "A bar lasts as long as its reading stays the same. Green is applied or passed, red is failed or missed, and amber could not be told." }
        @if let Some(at) = readings_cut_at(run) { p.quiet { "Readings after " (clock(at)) " are only in the run's log." } }
        details #moments open[listed.len() <= FEW] {
            summary { b { "What happened" } span.quiet { "a reading is listed when it changes" } }
            @if left_out > 0 { p.quiet { "Changes of readings that only the run's log has: " (left_out) "." } }
            ol.rows { @for moment in listed { (row(moment)) } }
        }
    }
}

/// The time of the last reading that the timeline has, if it lacks later ones.
fn readings_cut_at(run: &RunResult) -> Option<Millis> {
    let last = run.timeline.iter().rfind(|moment| moment.kind == MomentKind::Reading);
    last.filter(|_| run.omitted_readings > 0).map(|moment| moment.at)
}

fn lanes(run: &RunResult, kind: MomentKind, length: Millis) -> Markup {
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for moment in run.timeline.iter().filter(|moment| moment.kind == kind) {
        lanes.entry(&moment.name).or_default().push(moment);
    }
    let mut lanes = Vec::from_iter(lanes);
    lanes.sort_by_key(|(_, moments)| std::cmp::Reverse(moments.len()));
    let more = lanes.split_off(lanes.len().min(MOST_LANES)).len();
    lanes.sort_by_key(|(name, _)| *name);
    let known_until = readings_cut_at(run).unwrap_or(length);
    let percent = |at: Millis| format!("{:.2}%", 100.0 * at as f64 / length as f64);
    html! {
        @for (name, moments) in &lanes {
            span.label { span.quiet { (kind) } " " (printable(name)) }
            .lane {
                @for (i, moment) in moments.iter().enumerate() {
                    @let title = format!("{} {}", clock(moment.at), printable(&moment.what));
                    @let left = percent(moment.at);
                    @if kind == MomentKind::Reading {
                        @let until = moments.get(i + 1).map_or(known_until, |next| next.at);
                        @let width = percent(until.saturating_sub(moment.at));
                        i.span.(class(moment.tone)) style={ "left:" (left) ";width:" (width) } title=(title) {
                            (printable(&moment.what))
                        }
                    } @else {
                        i.point.(class(moment.tone)) style={ "left:" (left) } title=(title) {}
                    }
                }
            }
        }
        @if more > 0 { span.quiet { "and " (more) " more" } span {} }
    }
}

fn row(moment: &Moment) -> Markup {
    html! {
        li {
            time.code.quiet datetime=(moment.time) { (clock(moment.at)) }
            div {
                span.quiet { (moment.kind) } " " b { (printable(&moment.name)) } " "
                span.tag.(class(moment.tone)) { (printable(&moment.what)) }
                .code { (lines(&moment.detail)) }
            }
        }
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "verified",
        Tone::Bad => "diverged",
        Tone::Unknown => "unverified",
    }
}

/// Such as `0:01:05.2`.
fn clock(at: Millis) -> String {
    let seconds = at / 1000;
    format!("{}:{:02}:{:02}.{}", seconds / 3600, seconds / 60 % 60, seconds % 60, at % 1000 / 100)
}

/// Text that keeps its line breaks, and no other control character.
pub(super) fn lines(text: &str) -> Markup {
    html! { @for line in text.trim().lines() { div { (printable(line)) } } }
}
