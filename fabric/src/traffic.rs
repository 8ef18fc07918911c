//! What the network has learnt from its guests' traffic: connections, neighbours, and where each address is.

use plumbline_projection::Instance;
use serde::{Deserialize, Serialize};

use crate::connections::{self, Connections};
use crate::error::{Context, Result};
use crate::handle::Fabric;
use crate::ports::{is_here, teach};
use crate::programs::IP;
use crate::publish;
use crate::record::Record;
use crate::resolver::{Ledger, Opened};
use crate::wiring::Numbering;

/// The connections that were open inside a range at one moment. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    connections: Connections,
    /// The addresses of allowed domains that guests had been given, and may remember.
    #[serde(default, skip_serializing_if = "Opened::is_empty")]
    opened: Opened,
    /// What the connections call the ports and switches. It depends on the order in which those were planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) numbers: Option<Numbering>,
}

impl Fabric {
    /// The connections that the rules now know, whose replies pass. Those to the outside are left out.
    pub fn traffic(&self) -> Result<Traffic> {
        let read = || connections::read().doing("read the range's connections");
        let connections = self.open()?.map(|range| range.within(read)).transpose()?;
        let record = Record::read(&self.dir)?;
        let opened = record.as_ref().map(|it| Ledger::new(&self.dir).read(&it.wiring));
        Ok(Traffic {
            connections: connections.unwrap_or_default(),
            opened: opened.transpose()?.unwrap_or_default(),
            numbers: record.map(|it| it.wiring.numbering()),
        })
    }

    /// Forgets the connections of one machine, which should not be running. Those of the others go on.
    pub fn forget_connections(&self, instance: &Instance) -> Result<()> {
        let (Some(range), Some(Record { wiring, .. })) = (self.open()?, Record::read(&self.dir)?)
        else {
            return Ok(());
        };
        let ports = instance.nics.iter().filter_map(|nic| wiring.port(nic));
        let numbers: Vec<_> = ports.map(|port| port.number).collect();
        range.within(|| connections::forget(&numbers).doing("forget a machine's connections"))
    }

    /// Forgets every connection, each use of a published port, and every address that a gateway, a switch or the
    /// resolver has learnt. Then it restores those of `traffic`. No guest should be running.
    pub fn reset_traffic(&self, traffic: &Traffic) -> Result<()> {
        let (Some(range), Some(Record { wiring, .. })) = (self.open()?, Record::read(&self.dir)?)
        else {
            return Ok(());
        };
        publish::forget_visits(&self.dir)?;
        range.within(|| {
            connections::replace(&traffic.connections)
                .doing("reset the range's connections (the kernel needs nf_conntrack_netlink)")?;
            Ledger::new(&self.dir).replace(&traffic.opened, &wiring)?;
            let bridges = wiring.switches.iter().map(|it| it.bridge()).filter(|it| is_here(it));
            let script: String =
                bridges.map(|it| format!("link set dev {it} type bridge fdb_flush\n")).collect();
            let script = script + "neighbour flush all\n";
            IP.run("forget learnt addresses", &["-batch", "-"], &script)?;
            // An entry follows its address to whichever port last claimed it.
            teach(wiring.ports.iter().filter(|port| is_here(&port.link)))
        })
    }
}
