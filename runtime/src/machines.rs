//! The names and addresses of each range's machines, kept so that a command need not load a whole snapshot.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use plumbline_admission::Stopped;
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_projection::Blueprint;

use crate::Error;

/// Another process may destroy a range, so nothing else bounds the cache.
const MOST_RANGES: usize = 4096;

/// A range's machines, each with its first address that the platform can call.
pub(crate) struct Machines(BTreeMap<InstanceName, Option<IpAddr>>);

impl Machines {
    pub(crate) fn of(blueprint: &Blueprint) -> Self {
        let machines = blueprint.instances.values().map(|instance| {
            let mut served = instance.nics.iter().filter(|nic| nic.resolver.is_some());
            let address = served.find_map(|nic| nic.address);
            (instance.name.clone(), address.map(|address| address.addr()))
        });
        Self(machines.collect())
    }

    /// The address of `wanted`, if it has one. It fails if there is no such machine.
    pub(crate) fn find(&self, wanted: &InstanceName) -> Result<Option<IpAddr>, Error> {
        self.0.get(wanted).copied().ok_or_else(|| Error::NoSuchInstance {
            wanted: wanted.clone(),
            known: self.0.keys().take(20).map(ToString::to_string).collect(),
        })
    }
}

/// Each range's machines at one revision. A name never has the same revision twice.
#[derive(Default)]
pub(crate) struct MachineCache(Mutex<HashMap<RangeName, (u64, Arc<Machines>)>>);

impl MachineCache {
    pub(crate) fn get(&self, range: &RangeName, revision: u64) -> Option<Arc<Machines>> {
        match self.0.lock().unwrap_or_else(PoisonError::into_inner).get(range) {
            Some((known, machines)) if *known == revision => Some(Arc::clone(machines)),
            _ => None,
        }
    }

    pub(crate) fn insert(&self, range: RangeName, revision: u64, machines: Arc<Machines>) {
        let mut ranges = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if ranges.len() >= MOST_RANGES {
            ranges.clear();
        }
        ranges.insert(range, (revision, machines));
    }
}

/// Refuses a range that is stopped as a whole, and an `instance` that is stopped.
pub(crate) fn require_on(
    range: &RangeName,
    stopped: &Stopped,
    instance: Option<&InstanceName>,
) -> Result<(), Error> {
    match instance {
        _ if stopped.is_whole_range() => Err(Error::RangeStopped(range.clone())),
        Some(instance) if stopped.has(instance) => {
            Err(Error::MachineStopped { range: range.clone(), instance: instance.clone() })
        }
        _ => Ok(()),
    }
}
