//! Where everything stands. No wire crosses a label, whatever the range.
//!
//! Each switch is a band, and its own machines hang from its bus. Machines on several switches stand in
//! a column to the right. Their wires run in lanes on that side, and those of rules in lanes on the left.

use std::collections::{BTreeMap, HashMap};

use super::label::{HEAD, Label, Role, number};
use crate::Topology;
use crate::topology::RuleKind;

pub(super) const MARGIN: i32 = 24;
pub(super) const GAP: i32 = 14;
/// From a bus down to its machines.
pub(super) const DROP: i32 = 14;
const TOP: i32 = 70;
const LANE: i32 = 12;
/// From a band's edge to the nearest lane.
const SHOULDER: i32 = 26;
const NARROWEST_CARD: i32 = 130;

pub(super) struct Layout {
    pub(super) bands: Vec<Band>,
    pub(super) shared: Vec<Card>,
    pub(super) wires: Vec<Wire>,
    pub(super) right: i32,
    pub(super) bottom: i32,
}

pub(super) struct Band {
    pub(super) card: Card,
    /// The switch's number; none for the machines that are on no switch.
    pub(super) switch: Option<usize>,
    /// Where its label ends and its bus begins.
    pub(super) spine: i32,
    pub(super) rows: Vec<Vec<Card>>,
}

pub(super) struct Card {
    pub(super) label: Label,
    pub(super) x: i32,
    pub(super) y: i32,
    pub(super) width: i32,
    pub(super) height: i32,
    pub(super) is_stack: bool,
}

/// From the edge of a switch's band, along its lane, to a line of some label.
pub(super) struct Wire {
    pub(super) switch: usize,
    pub(super) from: (i32, i32),
    pub(super) lane: i32,
    pub(super) to: (i32, i32),
    /// For a rule, its kind and whether the traffic comes from `switch`.
    pub(super) rule: Option<(RuleKind, bool)>,
}

impl Card {
    fn new(label: Label, is_stack: bool) -> Self {
        let width = label.width().max(NARROWEST_CARD);
        let height = label.height();
        Self { label, x: 0, y: 0, width, height, is_stack }
    }

    /// The role and the height of each line that starts something.
    fn anchors(&self) -> impl Iterator<Item = (Role, i32)> {
        let lines = self.label.lines.iter().enumerate().filter(|(_, line)| !line.continues);
        lines.map(|(i, line)| (line.role, self.y + self.label.middle(i)))
    }

    fn switches(&self) -> impl Iterator<Item = (usize, i32)> {
        self.anchors().filter_map(|(role, y)| match role {
            Role::Nic(switch) => Some((switch, y)),
            _ => None,
        })
    }
}

impl Band {
    pub(super) fn bus(&self) -> i32 {
        self.card.y + HEAD
    }
}

impl Layout {
    pub(super) fn of(topology: &Topology) -> Self {
        let switches = topology.switches.iter().enumerate();
        let numbers: HashMap<_, _> = switches.map(|(i, it)| (it.name.as_str(), i)).collect();
        let find = |name: &str| numbers.get(name).copied();
        let mut members: Vec<_> = (topology.switches.iter())
            .map(|switch| (Label::of_switch(switch, find), Vec::new()))
            .collect();
        let mut shared = Vec::new();
        let mut loose = Vec::new();
        for machine in &topology.machines {
            let card = Card::new(Label::of_machine(machine, find), machine.copies > 1);
            let on: Vec<_> = card.switches().collect();
            match on[..] {
                [] => loose.push(card),
                [(switch, _)] => members[switch].1.push(card),
                _ => shared.push(card),
            }
        }
        if !loose.is_empty() {
            members.push((Label::bare("on no switch"), loose));
        }

        let mut bands = stack(members, topology.switches.len());
        spread(&mut bands, shared.iter().map(|card| card.height + GAP).sum());
        let (mut wires, lanes) = rule_wires(&bands);
        shift(&mut bands, &mut wires, MARGIN + gutter(lanes));
        let edge = bands.first().map_or(MARGIN, |band| band.card.x + band.card.width);
        wires.extend(beside(&bands, &mut shared, edge));
        let cards = || bands.iter().map(|band| &band.card).chain(&shared);
        let right = cards().map(|card| card.x + card.width).max().unwrap_or(0);
        let bottom = cards().map(|card| card.y + card.height).max().unwrap_or(TOP);
        Self { bands, shared, wires, right, bottom }
    }
}

/// Sets the bands one below the other, from x = 0.
fn stack(members: Vec<(Label, Vec<Card>)>, switches: usize) -> Vec<Band> {
    let spine = members.iter().map(|(label, _)| label.width()).max().unwrap_or(0) + 6;
    let mut bands = Vec::new();
    let mut top = TOP;
    let mut right = spine + 3 * GAP;
    for (i, (label, cards)) in members.into_iter().enumerate() {
        let columns = cards.len().isqrt().clamp(4, 10);
        let width = cards.iter().map(|card| card.width).max().unwrap_or(0);
        let mut cards = cards.into_iter().peekable();
        let mut rows = Vec::new();
        let mut bus = top + HEAD;
        while cards.peek().is_some() {
            let mut row: Vec<_> = cards.by_ref().take(columns).collect();
            let height = row.iter().map(|card| card.height).max().unwrap_or(0);
            for (column, card) in row.iter_mut().enumerate() {
                card.x = spine + GAP + number(column) * (width + GAP);
                card.y = bus + DROP;
                card.width = width;
                card.height = height;
                right = right.max(card.x + width + GAP);
            }
            bus += DROP + height + GAP;
            rows.push(row);
        }
        let height = (label.height() + 3).max(bus - top);
        let card = Card { y: top, height, ..Card::new(label, false) };
        bands.push(Band { card, switch: (i < switches).then_some(i), spine, rows });
        top += height + GAP;
    }
    bands.iter_mut().for_each(|band| band.card.width = right);
    bands
}

/// Moves the bands apart until they are as tall as the column beside them.
fn spread(bands: &mut [Band], height: i32) {
    let taken: i32 = bands.iter().map(|band| band.card.height + GAP).sum();
    let step = (height - taken).max(0) / (number(bands.len()) - 1).max(1);
    for (i, band) in bands.iter_mut().enumerate() {
        let cards = band.rows.iter_mut().flatten().chain([&mut band.card]);
        cards.for_each(|card| card.y += step * number(i));
    }
}

fn shift(bands: &mut [Band], wires: &mut [Wire], by: i32) {
    for band in bands {
        band.spine += by;
        band.rows.iter_mut().flatten().chain([&mut band.card]).for_each(|card| card.x += by);
    }
    for wire in wires {
        wire.from.0 += by;
        wire.lane += by;
        wire.to.0 += by;
    }
}

fn gutter(lanes: i32) -> i32 {
    if lanes == 0 { 0 } else { SHOULDER + (lanes - 1) * LANE }
}

/// The wires of the switches' rules, left of x = 0, and how many lanes they take.
fn rule_wires(bands: &[Band]) -> (Vec<Wire>, i32) {
    let mut wires = Vec::new();
    for (own, band) in bands.iter().enumerate() {
        wires.extend(band.card.anchors().filter_map(|(role, y)| {
            let Role::Rule(kind, Some((switch, inward))) = role else { return None };
            let from = (0, bands[switch].bus());
            let rule = Some((kind, inward));
            // Both ends list a link.
            let is_repeat = kind == RuleKind::Link && switch > own;
            (!is_repeat).then_some(Wire { switch, from, lane: 0, to: (0, y), rule })
        }));
    }
    let lanes = route(&mut wires, |lane| -SHOULDER - lane * LANE);
    (wires, lanes)
}

/// Sets each shared machine near its switches, and returns their wires.
fn beside(bands: &[Band], cards: &mut [Card], edge: i32) -> Vec<Wire> {
    let wish = |card: &Card| {
        let sum: i64 = card.switches().map(|(switch, _)| i64::from(bands[switch].bus())).sum();
        let mean = sum / i64::from(number(card.switches().count()));
        i32::try_from(mean).unwrap_or(i32::MAX) - card.height / 2
    };
    cards.sort_by_cached_key(wish);
    let needed: i32 = cards.iter().map(|card| card.height + GAP).sum();
    let bottom = bands.last().map_or(TOP, |band| band.card.y + band.card.height) + GAP;
    let mut top = TOP;
    let mut latest = (bottom - needed).max(TOP);
    let mut wires = Vec::new();
    for card in cards.iter_mut() {
        card.y = wish(card).clamp(top, latest);
        top = card.y + card.height + GAP;
        latest = latest + card.height + GAP;
        wires.extend(card.switches().map(|(switch, y)| Wire {
            switch,
            from: (edge, bands[switch].bus()),
            lane: 0,
            to: (0, y),
            rule: None,
        }));
    }
    let lanes = route(&mut wires, |lane| edge + SHOULDER + lane * LANE);
    let x = edge + gutter(lanes) + SHOULDER;
    let width = cards.iter().map(|card| card.width).max().unwrap_or(0);
    cards.iter_mut().for_each(|card| (card.x, card.width) = (x, width));
    wires.iter_mut().for_each(|wire| wire.to.0 = x);
    wires
}

/// Gives the wires of each switch one lane, the shortest runs the nearest. Returns how many are used.
fn route(wires: &mut [Wire], place: impl Fn(i32) -> i32) -> i32 {
    let mut runs = BTreeMap::<usize, (i32, i32)>::new();
    for Wire { switch, from, to, .. } in wires.iter() {
        let run = runs.entry(*switch).or_insert((from.1, from.1));
        *run = (run.0.min(to.1), run.1.max(to.1));
    }
    let mut runs: Vec<_> = runs.into_iter().collect();
    runs.sort_by_key(|(_, (top, bottom))| bottom - top);
    let mut lanes = Vec::<Vec<(i32, i32)>>::new();
    let mut chosen = HashMap::new();
    for (switch, run) in runs {
        let is_clear = |other: &(i32, i32)| other.1 + GAP < run.0 || run.1 + GAP < other.0;
        let lane = lanes.iter().position(|taken| taken.iter().all(is_clear)).unwrap_or(lanes.len());
        lanes.resize_with(lanes.len().max(lane + 1), Vec::new);
        lanes[lane].push(run);
        chosen.insert(switch, place(number(lane)));
    }
    wires.iter_mut().for_each(|wire| wire.lane = chosen[&wire.switch]);
    number(lanes.len())
}
