//! The topology as SVG.

mod label;
mod layout;

use maud::{Markup, PreEscaped, html};
use plumbline_admission::Verdict;

use self::label::{DOT, HEAD, LINE, Label, Line, PAD, Role, name_width, number, text_width};
use self::layout::{Band, Card, DROP, Layout, MARGIN, Wire};
use crate::Topology;
use crate::topology::RuleKind;

/// One for each switch. Red, green and amber are kept for verdicts.
const COLOURS: [&str; 8] =
    ["#2563eb", "#9333ea", "#0f766e", "#db2777", "#92612d", "#0891b2", "#475569", "#7c8a12"];
const STYLE: &str = include_str!("style.css");
const LEGEND_WIDTH: i32 = 640;

impl Topology {
    /// As an SVG document, which needs no script and no other file.
    pub fn svg(&self) -> String {
        self.picture().into_string().replace("</g>", "</g>\n") + "\n"
    }

    pub(crate) fn picture(&self) -> Markup {
        let layout = Layout::of(self);
        let caption = self.caption();
        let title = Label::bare(&self.name).name.concat();
        let words = (name_width(&title) * 3 / 2).max(text_width(&caption)).max(LEGEND_WIDTH);
        let width = layout.right.max(MARGIN + words) + MARGIN;
        let height = layout.bottom + 52;
        html! {
            svg.topology xmlns="http://www.w3.org/2000/svg" role="img"
                width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) }
            {
                title { (title) ": " (caption) }
                style { (PreEscaped(STYLE)) }
                rect width=(width) height=(height) fill="#fff" {}
                text.title x=(MARGIN) y="34" { (title) }
                text.fact x=(MARGIN) y="54" { (caption) }
                @for it in &layout.bands { (band(it)) }
                @for it in &layout.wires { (wire(it, colour(it.switch))) }
                @for it in &layout.shared { (machine(it)) }
                (legend(layout.bottom + 28, self.is_observed()))
            }
        }
    }
}

fn colour(switch: usize) -> &'static str {
    COLOURS[switch % COLOURS.len()]
}

fn band(band: &Band) -> Markup {
    let Card { x, y, width, height, .. } = band.card;
    let colour = band.switch.map_or("#64748b", colour);
    let mut bus = format!("M{} {}H{}", band.spine, band.bus(), x + width);
    let mut drops = String::new();
    for row in &band.rows {
        for card in row {
            drops += &format!("M{} {}v{DROP}", card.x + card.width / 2, card.y - DROP);
        }
        if let Some(last) = row.last() {
            let level = last.y - DROP;
            let end = last.x + last.width / 2;
            bus += &format!("M{} {}V{level}H{end}", band.spine, band.bus());
        }
    }
    let name = band.card.label.name.iter().map(|it| name_width(it)).max().unwrap_or(0);
    html! {
        g.switch {
            rect.band x=(x) y=(y) width=(width) height=(height) rx="9" fill=(colour) stroke=(colour) {}
            (label(&band.card, colour, x + PAD + name + 16))
        }
        @if band.switch.is_some() {
            path.bus d=(bus) stroke=(colour) {}
            path.wire d=(drops) stroke=(colour) {}
        }
        @for card in band.rows.iter().flatten() { (machine(card)) }
    }
}

fn machine(card: &Card) -> Markup {
    let Card { x, y, width, height, .. } = *card;
    let state = card.label.verdict.map_or("planned".to_owned(), |it| it.to_string());
    let shifts: &[i32] = if card.is_stack { &[6, 3, 0] } else { &[0] };
    html! {
        g.machine.(state) {
            @for shift in shifts {
                rect x=(x + shift) y=(y + shift) width=(width) height=(height) rx="6" {}
            }
            (label(card, "#0f172a", x + width - PAD - 7))
        }
    }
}

/// Four pixels below its middle, a line of text has its baseline.
fn label(card: &Card, ink: &str, badge_at: i32) -> Markup {
    let x = card.x + PAD;
    let label = &card.label;
    html! {
        @for (i, name) in label.name.iter().enumerate() {
            text.name x=(x) y=(card.y + HEAD + 5 + LINE * number(i)) fill=(ink) { (name) }
        }
        @if let Some(verdict) = label.verdict { (badge(verdict, badge_at, card.y + HEAD)) }
        @for (i, it) in label.lines.iter().enumerate() { (line(it, x, card.y + label.middle(i))) }
    }
}

fn line(line: &Line, x: i32, middle: i32) -> Markup {
    let left = x + line.indent();
    let y = middle + 4;
    let text = line.text.as_str();
    html! {
        @match (line.role, text.split_once(' ')) {
            (Role::Fact, _) => text.fact x=(left) y=(y) { (text) },
            (Role::Nic(switch), _) if !line.continues => {
                circle cx=(x + DOT / 3) cy=(middle) r="3.5" fill=(colour(switch)) {}
                text.plain x=(left) y=(y) { (text) }
            },
            (Role::Rule(..), Some((verb, rest))) if !line.continues => {
                text.plain x=(left) y=(y) { tspan.(verb) { (verb) } " " (rest) }
            },
            _ => text.plain x=(left) y=(y) { (text) },
        }
    }
}

fn badge(verdict: Verdict, x: i32, y: i32) -> Markup {
    let mark = match verdict {
        Verdict::Verified => "m-3.5 0 2.5 2.8 4.5-5.4",
        Verdict::Diverged => "m-3-3 6 6m0-6-6 6",
        Verdict::Unverified => "m-2.4-2a2.4 2.4 0 1 1 2.4 2.6m0 3.2v.1",
    };
    html! {
        g.badge.(verdict) {
            title { (verdict) }
            circle cx=(x) cy=(y) r="7.5" {}
            path d={ "M" (x) " " (y) (mark) } {}
        }
    }
}

fn wire(wire: &Wire, colour: &str) -> Markup {
    let Wire { from: (x1, y1), lane, to: (x2, y2), rule, .. } = *wire;
    let radius = ((y2 - y1).abs() / 2).min(7);
    let down = (y2 - y1).signum() * radius;
    let before = lane + (x1 - lane).signum() * radius;
    let after = lane + (x2 - lane).signum() * radius;
    let course = format!(
        "M{x1} {y1}H{before}Q{lane} {y1} {lane} {}V{}Q{lane} {y2} {after} {y2}H{x2}",
        y1 + down,
        y2 - down
    );
    let entering = format!("M{x2} {y2}l-9-4.5v9z");
    let leaving = format!("M{} {y2}l9-4.5v9z", x2 - 19);
    html! {
        g {
            @let is_denied = matches!(rule, Some((RuleKind::Deny, _)));
            path.wire.denied[is_denied] d=(course) stroke=(colour) {}
            circle cx=(x1) cy=(y1) r="4" fill=(colour) {}
            @match rule {
                None => {},
                Some((RuleKind::Deny, _)) => path.stop d={ "M" (x2 - 13) " " (y2 - 4) "l8 8m0-8-8 8" } {},
                Some((RuleKind::Link, _)) => path d={ (entering) (leaving) } fill=(colour) {},
                Some((RuleKind::Allow, true)) => path d=(entering) fill=(colour) {},
                Some((RuleKind::Allow, false)) => path d=(leaving) fill=(colour) {},
            }
        }
    }
}

fn legend(y: i32, is_observed: bool) -> Markup {
    let sample = |x: i32, kind| {
        let rule = Some((kind, true));
        wire(&Wire { switch: 0, from: (x, y), lane: x + 10, to: (x + 36, y), rule }, "#64748b")
    };
    let rules = [RuleKind::Allow, RuleKind::Deny, RuleKind::Link];
    let verdicts = [Verdict::Verified, Verdict::Diverged, Verdict::Unverified];
    html! {
        @for (x, kind) in (MARGIN + 4..).step_by(104).zip(rules) {
            (sample(x, kind))
            text.fact x=(x + 44) y=(y + 4) { (kind) }
        }
        @if is_observed {
            @for (x, verdict) in (MARGIN + 340..).step_by(104).zip(verdicts) {
                (badge(verdict, x, y))
                text.fact x=(x + 14) y=(y + 4) { (verdict) }
            }
        }
    }
}
