//! DHCP and DNS, by dnsmasq.
//!
//! One dnsmasq serves every gateway and knows no other server. dnsmasq cannot
//! forward for some clients only, so a range with egress has a second one, to
//! which the ruleset redirects the questions of the ports that may ask it.
//! A port that has a view asks neither, but [our own resolver](crate::resolver).

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use plumbline_contracts::{Digest, printable};
use plumbline_projection::{Blueprint, DOMAIN, Instance, is_domain_name};

use crate::daemon::{Daemon, Launch};
use crate::error::{Context, Error, Result, if_present};
use crate::programs::{DNSMASQ, SETPRIV, UNSHARE};
use crate::wiring::{Switch, Wiring};

pub(crate) const FORWARDER_PORT: u16 = 5353;

const COMMON: &str = "no-resolv\nno-hosts\nlocalise-queries\n";

/// Every address is fixed, so there is no lease to keep and no reason to believe a client.
const DHCP: &str = "leasefile-ro\ndhcp-authoritative\ndhcp-broadcast\nno-ping\n\
    dhcp-ignore-names\ndhcp-ignore-clid\ndhcp-lease-max=65536\n\
    dhcp-option=tag:side,option:router\n";

/// The settings of each dnsmasq that a range needs.
pub(crate) struct Settings {
    server: Option<String>,
    forwarder: Option<String>,
}

impl Settings {
    pub(crate) fn new(blueprint: &Blueprint, wiring: &Wiring) -> Result<Self> {
        let records = blueprint.instances.values().map(records).collect::<Result<String>>()?;
        let server = wiring.routed().next().map(|_| {
            let leases: String = blueprint.instances.values().map(leases).collect();
            format!("{COMMON}local=/#/\n{records}{}", dhcp(blueprint, wiring) + &leases)
        });
        let forwarder = wiring.uplink.as_ref().map(|uplink| {
            let servers: String =
                uplink.resolvers().iter().map(|it| format!("server={it}\n")).collect();
            // Bare names, our domain and private addresses mean something else beyond the range.
            let local = format!("domain-needed\nlocal=/{DOMAIN}/\nbogus-priv\n");
            format!("{COMMON}port={FORWARDER_PORT}\n{local}{servers}{records}")
        });
        Ok(Self { server, forwarder })
    }
}

/// An instance answers to its host name, to its own name where DNS can spell that, and to its node's other names.
/// All also stand in the range's domain.
fn records(instance: &Instance) -> Result<String> {
    let hostname = instance.hostname.as_str();
    let name = instance.name.as_str();
    if !is_domain_name(hostname) {
        return Err(Error::Unbuildable(format!("`{}` is no host name", printable(hostname))));
    }
    let own = if name == hostname { vec![hostname] } else { vec![hostname, name] };
    let mut text = record(instance, &own);
    // dnsmasq limits a line's length, and a reverse lookup gives the first name.
    for other in instance.node.routing.names.iter().filter(|it| !own.contains(&it.as_str())) {
        text += &record(instance, &[other]);
    }
    Ok(text)
}

fn record(instance: &Instance, bare: &[&str]) -> String {
    let full = bare.iter().map(|name| format!("{name}.{DOMAIN}"));
    let names = bare.iter().map(ToString::to_string).chain(full);
    // Without the last dot, dnsmasq would read the name `42` as a time to live.
    let names: String = names.filter(|name| is_domain_name(name)).map(|name| name + ".,").collect();
    let addresses = instance.nics.iter().filter_map(|nic| nic.address);
    addresses.map(|net| format!("host-record={names}{}\n", net.addr())).collect()
}

fn dhcp(blueprint: &Blueprint, wiring: &Wiring) -> String {
    let range = |(switch, net): (&Switch, IpNet)| {
        let IpNet::V4(net) = net else { return None };
        let range = format!("{},static,{},infinite", net.addr(), net.netmask());
        let network = &blueprint.networks[&switch.address];
        if network.gateway_node.is_none() {
            return Some(format!("dhcp-range={range}\n"));
        }
        let tag = switch.bridge();
        let router = format!("tag:{tag},tag:!side,option:router,{}", network.subnet?.gateway);
        Some(format!("dhcp-range=set:{tag},{range}\ndhcp-option={router}\n"))
    };
    let ranges: String = wiring.routed().filter_map(range).collect();
    if ranges.is_empty() {
        return ranges;
    }
    format!("{DHCP}dhcp-option=option:domain-name,{DOMAIN}\n{ranges}")
}

fn leases(instance: &Instance) -> String {
    let routes = instance.default_routes();
    let leases = instance.nics.iter().filter_map(|nic| {
        let address = nic.address.map(|net| net.addr()).filter(IpAddr::is_ipv4)?;
        let is_default = nic.gateway.is_some_and(|gateway| routes.contains(&gateway));
        let tag = if is_default { "" } else { "set:side," };
        Some(format!("dhcp-host={},{tag}{address}\n", nic.mac))
    });
    leases.collect()
}

/// A range's dnsmasq processes.
pub(crate) struct Dnsmasqs {
    server: Dnsmasq,
    forwarder: Dnsmasq,
}

struct Dnsmasq {
    daemon: Daemon,
    file: PathBuf,
}

impl Dnsmasqs {
    pub(crate) fn new(dir: &Path) -> Self {
        let dnsmasq = |name: &'static str| Dnsmasq {
            daemon: Daemon::new(dir, name, DNSMASQ),
            file: dir.join(format!("{name}.conf")),
        };
        Self { server: dnsmasq("dnsmasq"), forwarder: dnsmasq("forwarder") }
    }

    /// Called from inside the range's namespace.
    pub(crate) fn converge(&self, settings: &Settings, uid: u32) -> Result<()> {
        self.server.converge(settings.server.as_deref(), uid)?;
        self.forwarder.converge(settings.forwarder.as_deref(), uid)
    }

    pub(crate) fn faults(&self, wiring: &Wiring) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        if wiring.routed().next().is_some() && !self.server.daemon.is_running()? {
            faults.push("the DHCP and DNS server (dnsmasq) is not running".to_owned());
        }
        if wiring.uplink.is_some() && !self.forwarder.daemon.is_running()? {
            faults.push("the DNS forwarder (dnsmasq) is not running".to_owned());
        }
        Ok(faults)
    }

    /// The network namespace of the running server.
    pub(crate) fn namespace(&self) -> Result<Option<PathBuf>> {
        let process = self.server.daemon.process()?;
        Ok(process.map(|process| process.path("ns/net")))
    }

    pub(crate) fn stop(&self) -> Result<()> {
        self.server.stop()?;
        self.forwarder.stop()
    }
}

impl Dnsmasq {
    fn converge(&self, settings: Option<&str>, uid: u32) -> Result<()> {
        let Some(settings) = settings else { return self.stop() };
        let digest = Digest::of(format!("{uid}\n{settings}"));
        if self.daemon.is_running_with(digest.hex())? {
            return Ok(());
        }
        fs::write(&self.file, settings).on("write", &self.file)?;
        // It reads its settings from stdin, as its user may not be able to reach the file.
        let stdin = File::open(&self.file).on("open", &self.file)?.into();
        // It lets go of stderr once its sockets are bound and its settings are accepted.
        let is_serving = |process: &Path| {
            fs::read_link(process.join("fd/2")).is_ok_and(|target| target == Path::new("/dev/null"))
        };
        let launch = Launch { command: confined_dnsmasq(uid)?, stdin, stdout: None };
        self.daemon.restart(digest.hex(), launch, is_serving)
    }

    fn stop(&self) -> Result<()> {
        self.daemon.stop()?;
        if_present(fs::remove_file(&self.file)).map(drop).on("remove", &self.file)
    }
}

/// dnsmasq will not serve DHCP without `CAP_NET_ADMIN`, which would let it rewrite the
/// rules. It never uses it when it broadcasts its replies. So it gets the capability
/// in a user namespace of its own, where it governs nothing.
fn confined_dnsmasq(uid: u32) -> Result<Vec<OsString>> {
    let only =
        |capability| format!("--inh-caps=-all,+{capability} --ambient-caps=-all,+{capability}");
    let steps = [
        (SETPRIV, format!("--reuid={uid} --regid={uid} --clear-groups {}", only("sys_admin"))),
        (UNSHARE, "--user --keep-caps".to_owned()),
        (SETPRIV, format!("--no-new-privs {}", only("net_admin"))),
        (DNSMASQ, "--keep-in-foreground --conf-file=- --pid-file= --log-facility=/dev/null".into()),
    ];
    let mut command = Vec::new();
    for (program, arguments) in steps {
        command.push(program.path()?.into());
        command.extend(arguments.split(' ').map(OsString::from));
    }
    Ok(command)
}
