//! Builds, reads and removes one range's network.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use plumbline_contracts::Digest;
use plumbline_contracts::observed::{FabricFacts, Observed};
use plumbline_projection::{Blueprint, Nic};

use crate::dns::{self, Dnsmasqs};
use crate::egress::Egress;
use crate::error::{Context, Error, Result, if_present};
use crate::handle::Fabric;
use crate::namespace::Namespace;
use crate::record::Record;
use crate::relay::{self, Relay};
use crate::resolver::{Ledger, Resolver, Views};
use crate::ruleset::{self, Listing};
use crate::traffic::Traffic;
use crate::wiring::{Numbering, Wiring};
use crate::{links, observe, ports, programs, publish, subprocess, sysctl};

/// The operator's choices, which no scenario can make.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    egress: Option<Egress>,
    numbers: Option<Numbering>,
}

impl Options {
    /// Permits egress. A blueprint in which some switch has a way out is refused without it.
    #[must_use]
    pub fn with_egress(mut self, egress: Egress) -> Self {
        self.egress = Some(egress);
        self
    }

    /// Has the network fit `traffic`, which may have been saved in another.
    #[must_use]
    pub fn continuing(mut self, traffic: &Traffic) -> Self {
        self.numbers.clone_from(&traffic.numbers);
        self
    }
}

impl Fabric {
    /// The fabric kept in the folder `dir`, whether or not it exists yet.
    ///
    /// Its name servers run with `uid` as their user and group. That needs no account, and no access to `dir`.
    pub fn new(dir: impl Into<PathBuf>, uid: u32) -> Self {
        Self { dir: dir.into(), uid }
    }

    /// Where the network namespace is mounted, as `nsenter --net=` takes it.
    pub fn namespace(&self) -> PathBuf {
        self.dir.join("netns")
    }

    /// Makes the network match `blueprint`, from whatever state it is in.
    ///
    /// What already matches is left running. The rules are replaced in one transaction, and
    /// connections that they still allow go on. A port that is no longer planned is unplugged.
    pub fn converge(&self, blueprint: &Blueprint, options: &Options) -> Result<()> {
        if self.uid == 0 {
            return Err(Error::Unbuildable(
                "dnsmasq must not run as root; give another uid".into(),
            ));
        }
        let previous = Record::read(&self.dir)?;
        let own = previous.as_ref().map(|record| record.wiring.numbering());
        let earlier = options.numbers.clone().or(own).unwrap_or_default();
        let mut wiring = Wiring::new(blueprint, options.egress.as_ref(), earlier)?;
        let views = Views::new(blueprint, &wiring)?;
        wiring.ports.iter_mut().for_each(|port| port.view = views.ports.get(&port.mac).copied());
        let dns = dns::Settings::new(blueprint, &wiring)?;
        if let Some(missing) = missing_prerequisites(wiring.uplink.is_some()).into_iter().next() {
            return Err(missing);
        }

        let range = self.namespace_or_new()?;
        let relay = Relay::new(&self.dir);
        let dnsmasqs = Dnsmasqs::new(&self.dir);
        let resolver = Resolver::new(&self.dir);
        resolver.release(&views, self.uid)?;
        let host = match &wiring.uplink {
            Some(uplink) => relay.release(uplink).and_then(|()| relay::host_addresses())?,
            None => relay.stop().map(|()| Vec::new())?,
        };
        let kernel = range.within(|| {
            sysctl::converge(&sysctl::general())?;
            self.converge_rules(blueprint, &wiring, previous.as_ref(), &host)?;
            sysctl::converge(&sysctl::of_gateways(&wiring))?;
            let kernel = links::converge(&wiring)?;
            dnsmasqs.converge(&dns, self.uid)?;
            resolver.converge(&views, &wiring, self.uid)?;
            Ok(kernel)
        })?;
        wiring.uplink.iter().try_for_each(|uplink| relay.converge(&range, uplink, &kernel))
    }

    /// Moves `interface`, a tap or one end of a veth pair, out of the network
    /// namespace at `source`, and plugs it in as the port of `nic`.
    ///
    /// The NIC must be in the blueprint that was last converged, so its rules are already in force.
    /// An older port of the same NIC is replaced. A call that is repeated finishes the first one's work.
    pub fn attach(&self, source: &Path, interface: &str, nic: &Nic) -> Result<()> {
        let (Some(range), Some(record)) = (self.open()?, Record::read(&self.dir)?) else {
            return Err(Error::Absent);
        };
        let port = record.wiring.port(nic).ok_or(Error::UnplannedNic { mac: nic.mac })?;
        ports::attach(&range, source, interface, port, &record.wiring)
    }

    /// What the kernel holds now. The folder lends names to what is found, and nothing more.
    pub fn observe(&self) -> Result<Observed<FabricFacts>> {
        let facts = self.open()?.map(|range| observe::facts(&self.dir, &range)).transpose()?;
        Ok(Observed::found(facts, plumbline_contracts::Strength::Daemon))
    }

    /// How many packets each named counter has dropped since the rules were last replaced.
    pub fn counters(&self) -> Result<BTreeMap<String, u64>> {
        self.open()?.ok_or(Error::Absent)?.within(Listing::read_counters)
    }

    /// Ends the network and its helpers, and keeps its record. The next [`Self::converge`] brings back the same one,
    /// and each free port that it published is tried first.
    pub fn halt(&self) -> Result<()> {
        if !self.dir.try_exists().on("look for", &self.dir)? {
            return Ok(());
        }
        require_root()?;
        publish::halt_all(&self.dir)?;
        Relay::new(&self.dir).stop()?;
        Dnsmasqs::new(&self.dir).stop()?;
        Resolver::new(&self.dir).stop()?;
        Namespace::remove(&self.namespace())
    }

    /// Removes the network with its helpers, its ports and its files. What is gone counts as removed.
    pub fn destroy(&self) -> Result<()> {
        if !self.dir.try_exists().on("look for", &self.dir)? {
            return Ok(());
        }
        self.halt()?;
        publish::stop_all(&self.dir)?;
        Record::remove(&self.dir)?;
        // What somebody else put there is theirs to remove.
        match if_present(fs::remove_dir(&self.dir)).map(drop) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            result => result.on("remove", &self.dir),
        }
    }

    pub(crate) fn open(&self) -> Result<Option<Namespace>> {
        require_root()?;
        Namespace::open(&self.namespace())
    }

    fn namespace_or_new(&self) -> Result<Namespace> {
        if let Some(range) = self.open()? {
            return Ok(range);
        }
        fs::create_dir_all(&self.dir).on("create", &self.dir)?;
        // If only the mount was lost, the namespace lives on in dnsmasq with every port plugged in.
        match Dnsmasqs::new(&self.dir).namespace()? {
            Some(survivor) => Namespace::keep(&survivor, &self.namespace()),
            None => {
                Relay::new(&self.dir).stop()?;
                Dnsmasqs::new(&self.dir).stop()?;
                Resolver::new(&self.dir).stop()?;
                Namespace::create(&self.namespace())
            }
        }
    }

    fn converge_rules(
        &self,
        blueprint: &Blueprint,
        wiring: &Wiring,
        previous: Option<&Record>,
        host: &[ipnet::IpNet],
    ) -> Result<()> {
        let script = ruleset::render(blueprint, wiring);
        let digest = Digest::of(&script);
        // A listing that cannot be read is no reason to stop: loading replaces whatever is there.
        let in_force = previous.filter(|record| {
            record.script == digest
                && Listing::read().is_ok_and(|now| now.outline() == record.outline)
        });
        let outline = match in_force {
            Some(record) if record.wiring == *wiring => {
                return Record::keep_script(&self.dir, &script);
            }
            Some(record) => record.outline.clone(),
            None => {
                let opened = Ledger::new(&self.dir).filling(wiring)?;
                ruleset::load(&(script.clone() + &relay::closing(host) + &opened))?;
                Listing::read()?.outline()
            }
        };
        Record::keep_script(&self.dir, &script)?;
        Record::new(wiring.clone(), digest, outline).write(&self.dir)
    }
}

/// Everything that this host lacks for building a range's network, each with its remedy.
pub fn missing_prerequisites(egress: bool) -> Vec<Error> {
    let mut programs = programs::ALWAYS_NEEDED.to_vec();
    if egress {
        programs.push(programs::SLIRP);
    }
    let features = [
        (
            "bridge",
            "br_netfilter, which shows switched packets to the rules",
            "run `modprobe br_netfilter`",
        ),
        ("ipv6", "IPv6", "boot without `ipv6.disable=1`"),
    ];
    let features =
        features.into_iter().filter(|(key, ..)| !Path::new(sysctl::ROOT).join(key).exists());
    (require_root().err().into_iter())
        .chain(programs.iter().filter_map(|program| program.path().err().map(Error::from)))
        .chain(features.map(|(_, feature, remedy)| Error::MissingKernelFeature { feature, remedy }))
        .collect()
}

fn require_root() -> Result<()> {
    subprocess::require_root("a range's network").map_err(|_| Error::NotRoot)
}
