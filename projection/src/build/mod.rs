//! A reading to a blueprint. Every fault is gathered, so that an author sees them all in one run.

mod accounts;
mod addresses;
mod binds;
mod commands;
mod files;
mod inventory;
mod more_names;
mod names;
mod networks;
mod nodes;
mod pins;
mod placements;
mod ports;
mod routers;
mod stacks;
mod workloads;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;

pub(crate) use accounts::home;
pub(crate) use names::{hostname, instance_names};
pub(crate) use nodes::size;
use plumbline_contracts::{Address, Concern, Envelope, Fix, Inputs, Part, printable};

use crate::{Allocations, Blueprint, Fault, FaultKind, Note, NoteKind, Reading};

/// The operator's choices that shape a blueprint. The default realizes all that it can, with no way out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The concerns that are recorded and not realized.
    pub described: BTreeSet<Concern>,
    /// The parts that are refused, since the operator has not agreed to have them only described.
    pub refused: BTreeSet<Part>,
    /// Whether a switch that is not `internal` has a way out.
    pub egress: bool,
    /// Whether machines are containers.
    pub containers: bool,
}

impl Settings {
    /// The choices that `envelope` records.
    pub fn of(envelope: &Envelope) -> Self {
        let described =
            Concern::ALL.iter().copied().filter(|&concern| envelope.only_describes(concern));
        let refused = Part::ALL.iter().copied().filter(|&part| !envelope.describes(part));
        Self {
            described: described.collect(),
            refused: refused.collect(),
            egress: envelope.configuration().has_egress(),
            containers: envelope.runs_containers(),
        }
    }

    pub(crate) fn describes(&self, part: Part) -> bool {
        !self.refused.contains(&part)
    }

    pub(crate) fn realizes(&self, concern: Concern) -> bool {
        !self.described.contains(&concern)
    }
}

impl Reading {
    /// What should run, given what the plan names and the addresses that are already given out.
    pub fn blueprint(
        &self,
        inputs: &Inputs,
        allocations: &Allocations,
        settings: &Settings,
    ) -> Result<Blueprint, Vec<Fault>> {
        let switches = self.networks.iter().map(|(address, it)| (it.name.as_str(), address));
        let mut builder = Builder {
            reading: self,
            inputs,
            settings,
            switches: switches.collect(),
            blueprint: Blueprint::default(),
            faults: Vec::new(),
        };
        builder.networks();
        let placements = builder.placements();
        builder.instances(placements, allocations);
        builder.network_stacks();
        builder.published_ports();
        if builder.faults.is_empty() { Ok(builder.blueprint) } else { Err(builder.faults) }
    }
}

struct Builder<'a> {
    reading: &'a Reading,
    inputs: &'a Inputs,
    settings: &'a Settings,
    switches: HashMap<&'a str, &'a Address>,
    blueprint: Blueprint,
    faults: Vec<Fault>,
}

impl Builder<'_> {
    /// Records that no host could build this. Returns `None`, for the caller that was to return a value.
    fn refuse<T>(
        &mut self,
        address: &Address,
        pointer: &str,
        message: impl Display,
        hint: impl Display,
    ) -> Option<T> {
        self.faults.push(Fault::new(FaultKind::Unbuildable, address, pointer, message, hint));
        None
    }

    /// Records that this needs something which is not here.
    fn lack<T>(
        &mut self,
        address: &Address,
        pointer: &str,
        message: impl Display,
        hint: impl Display,
    ) -> Option<T> {
        self.faults.push(Fault::new(FaultKind::Unavailable, address, pointer, message, hint));
        None
    }

    /// Records that this cannot be built here, and that `hint` or leaving `concern` unbuilt gets past it.
    fn unsupported<T>(
        &mut self,
        address: &Address,
        pointer: &str,
        message: impl Display,
        hint: impl Display,
        concern: Concern,
    ) -> Option<T> {
        let hint = format_args!("{hint}, or make `{concern}` describe-only to go on without it");
        let fault = Fault::new(FaultKind::Unavailable, address, pointer, message, hint);
        self.faults.push(fault.fixed_by(Fix::DescribeOnly(concern.to_string())));
        None
    }

    /// Notes that `what` is only described, if the operator has agreed to that for `part`, and refuses it if not.
    fn describe(&mut self, address: &Address, pointer: &str, what: &str, part: Part) {
        if self.settings.describes(part) {
            return self.note(NoteKind::OnlyDescribed, address, what);
        }
        let message = format_args!("this can only be described: {what}");
        let hint = format_args!("remove it, or make `{part}` describe-only to go on without it");
        let fault = Fault::new(FaultKind::Unavailable, address, pointer, message, hint);
        self.faults.push(fault.fixed_by(Fix::DescribeOnly(part.to_string())));
    }

    fn note(&mut self, kind: NoteKind, address: &Address, text: &str) {
        self.blueprint.notes.push(Note { kind, address: address.clone(), text: printable(text) });
    }

    /// Whether `concern` is realized. If it is not, a note says that `what` is only described.
    fn realizes(&mut self, concern: Concern, address: &Address, what: &str) -> bool {
        let realized = self.settings.realizes(concern);
        if !realized {
            self.note(NoteKind::OnlyDescribed, address, what);
        }
        realized
    }

    fn switch(&mut self, name: &str, address: &Address, pointer: &str) -> Option<Address> {
        let Some(&switch) = self.switches.get(name) else {
            let message = format_args!("there is no switch `{name}`");
            return self.refuse(address, pointer, message, "name one under `nodes`");
        };
        Some(switch.clone())
    }
}
