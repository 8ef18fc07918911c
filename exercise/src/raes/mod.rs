//! A run's verdicts in the shapes that RAES's snapshot has for them.

mod evaluation;
mod orchestration;

use std::collections::BTreeMap;

use jiff::Timestamp;
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{ResourceType, Snapshot};
use serde_json::{Map, Value};

use crate::model::has_a_result;
use crate::{Judge, Millis};

/// The parts of a snapshot that hold results. Anybody can make these, so they prove nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Results(pub BTreeMap<Carrier, Map<String, Value>>);

impl Results {
    /// Those that `snapshot` holds.
    pub fn of(snapshot: &Snapshot) -> Self {
        let owned = snapshot.carriers.iter().filter(|(carrier, _)| carrier.owner().is_some());
        Self(owned.filter_map(|(carrier, it)| Some((*carrier, it.as_object()?.clone()))).collect())
    }

    /// Those of a `snapshot` whose exercise has not been run.
    ///
    /// RAES wants a result for each condition and objective even so, with a run and a time: these name the run
    /// `none`, and the start of 1970.
    pub fn pending(snapshot: &Snapshot) -> Self {
        let mut results = Self::default();
        for (address, entry) in &snapshot.entries {
            let kind: ResourceType = entry.resource.resource_type;
            if has_a_result(kind)
                && entry.resource.payload.as_str().contains("\"result_contract\":")
            {
                evaluation::add_pending(&mut results, address, kind, Timestamp::UNIX_EPOCH);
            }
        }
        results
    }

    /// Whether they are those of the run `number`, if there are any.
    pub fn are_of_run(&self, number: u32) -> Option<bool> {
        let id = self.0.values().flat_map(Map::values).find_map(|it| it["run_id"].as_str())?;
        Some(id == run_id(number))
    }

    /// Makes these the only results in `snapshot`.
    pub fn put_into(self, snapshot: &mut Snapshot) {
        snapshot.carriers.retain(|carrier, _| carrier.owner().is_none());
        let filled =
            self.0.into_iter().filter(|(it, records)| it.owner().is_some() && !records.is_empty());
        snapshot
            .carriers
            .extend(filled.map(|(carrier, records)| (carrier, Value::Object(records))));
    }

    fn add(&mut self, carrier: Carrier, address: impl ToString, value: impl Into<Value>) {
        self.0.entry(carrier).or_default().insert(address.to_string(), value.into());
    }
}

fn run_id(number: u32) -> String {
    format!("run-{number}")
}

impl Judge {
    /// What the log bears out, for the snapshot.
    pub fn results(&self) -> Results {
        let mut results = Results::default();
        evaluation::add(&mut results, self);
        orchestration::add(&mut results, self);
        results
    }

    fn run_id(&self) -> String {
        run_id(self.header().number)
    }

    /// With a fixed number of digits, so that the texts sort as the times do.
    fn stamp(&self, at: Millis) -> String {
        format!("{:.3}", self.time(at))
    }

    fn references(&self, lines: impl IntoIterator<Item = u64>) -> Vec<String> {
        lines.into_iter().map(|line| format!("{}/log/{line}", self.run_id())).collect()
    }
}
