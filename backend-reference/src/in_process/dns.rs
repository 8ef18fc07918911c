//! The simulation's DNS, which answers from what its machines hold.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use plumbline_contracts::Address;

use super::simulated::{Machine, SimulatedHost};

/// For each name, who has it, on which switch, and at which address.
pub(super) struct Dns<'a> {
    records: HashMap<String, Vec<(usize, &'a Address, IpAddr)>>,
    /// The names that a Compose service knows on other switches too.
    everywhere: BTreeSet<&'a String>,
}

impl<'a> Dns<'a> {
    pub(super) fn of(host: &'a SimulatedHost) -> Self {
        let mut records = HashMap::<_, Vec<_>>::new();
        let mut everywhere = BTreeSet::new();
        for (owner, (name, machine)) in host.machines.iter().enumerate() {
            everywhere.extend(machine.router.iter().flat_map(|router| &router.names));
            for (switch, _, address) in &machine.nics {
                let Some(address) = address else { continue };
                let own = [name.as_str().to_ascii_lowercase(), machine.hostname.clone()];
                let aliases = machine.names.as_ref().and_then(|names| names.aliases.get(switch));
                let more = machine.router.iter().flat_map(|router| &router.names);
                for name in aliases.map_or(&own[..], Vec::as_slice).iter().chain(more) {
                    records.entry(name.clone()).or_default().push((owner, switch, address.addr()));
                }
            }
        }
        Self { records, everywhere }
    }

    pub(super) fn look_up(&self, asker: &Machine, name: &str) -> BTreeSet<IpAddr> {
        let lower = name.to_ascii_lowercase();
        let records = self.records.get(&lower).map_or(&[][..], Vec::as_slice);
        let all = || records.iter().map(|(.., address)| *address).collect();
        let Some(resolver) = &asker.names else { return all() };
        if let Some(addresses) = resolver.hosts.get(name) {
            return addresses.iter().copied().collect();
        }
        let mut first = HashMap::new();
        for (own, ..) in &asker.nics {
            for (owner, _, address) in records.iter().filter(|(_, switch, _)| *switch == own) {
                first.entry((owner, address.is_ipv4())).or_insert(*address);
            }
        }
        if first.is_empty() && self.everywhere.contains(&lower) {
            return all();
        }
        first.into_values().collect()
    }
}
