//! The processes behind a range's egress: slirp4netns, and two that keep the host's own addresses closed.

use std::ffi::OsString;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use ipnet::{IpNet, IpSubnets};
use serde_json::Value;

use crate::daemon::{Daemon, Launch};
use crate::egress::Uplink;
use crate::error::{Context, Result};
use crate::kernel::Kernel;
use crate::namespace::Namespace;
use crate::programs::{IP, NFT, SH, SLIRP};
use crate::ruleset::{self, HOST_SET, Listing, TABLE};
use crate::wiring::UPLINK;

/// Adds each address that the host gains to the range's ruleset. Reads `ip monitor route`.
const GUARD: &str = r#"while read -r kind address rest; do
    case "$kind $address" in
        "local "*:*) "$0" add element inet "$1" "${2}6" "{ $address }" ;;
        "local "*) "$0" add element inet "$1" "${2}4" "{ $address }" ;;
    esac
done"#;

/// The helpers behind a range's way out. Their methods are called from the host's namespace.
pub(crate) struct Relay {
    slirp: Daemon,
    monitor: Daemon,
    guard: Daemon,
}

impl Relay {
    pub(crate) fn new(dir: &Path) -> Self {
        Self {
            slirp: Daemon::new(dir, "relay", SLIRP),
            monitor: Daemon::new(dir, "monitor", IP),
            guard: Daemon::new(dir, "guard", SH),
        }
    }

    /// Ends a relay that does not serve `uplink`, so that its tap is free to be repaired.
    pub(crate) fn release(&self, uplink: &Uplink) -> Result<()> {
        if self.slirp.is_running_with(uplink.settings().hex())? {
            return Ok(());
        }
        self.slirp.stop()
    }

    /// Opens the way out, once the host's addresses are closed and watched.
    pub(crate) fn converge(
        &self,
        range: &Namespace,
        uplink: &Uplink,
        kernel: &Kernel,
    ) -> Result<()> {
        if !self.is_watching()? {
            self.watch(range)?;
        }
        let open = unguarded(&range.within(Listing::read)?)?;
        if !open.is_empty() {
            range.within(|| ruleset::load(&closing(&open)))?;
        }
        let settings = uplink.settings();
        if is_connected(kernel) && self.slirp.is_running_with(settings.hex())? {
            return Ok(());
        }
        let options = "--enable-sandbox --enable-seccomp --enable-ipv6 --disable-host-loopback";
        let arguments = format!(
            "{options} --cidr {} --netns-type path /proc/self/fd/0 {UPLINK}",
            uplink.transit
        );
        let launch = Launch {
            command: command(SLIRP.path()?, arguments.split(' ')),
            stdin: range.descriptor()?.into(),
            stdout: None,
        };
        let is_confined = |process: &Path| {
            let status = fs::read_to_string(process.join("status")).unwrap_or_default();
            // It confines itself last, and its root folder has no /proc.
            status.contains("Seccomp:\t2") && !process.join("root/proc").exists()
        };
        self.slirp.restart(settings.hex(), launch, is_confined)
    }

    fn is_watching(&self) -> Result<bool> {
        Ok(self.monitor.is_running()? && self.guard.is_running()?)
    }

    fn watch(&self, range: &Namespace) -> Result<()> {
        let (reader, writer) = std::io::pipe().doing("make a pipe")?;
        let monitor = Launch {
            command: command(IP.path()?, ["-oneline", "monitor", "route"]),
            stdin: Stdio::null(),
            stdout: Some(writer.into()),
        };
        let has_socket = |process: &Path| {
            let targets = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
            let mut targets = targets.filter_map(|entry| fs::read_link(entry.path()).ok());
            targets.any(|target| target.to_string_lossy().starts_with("socket:"))
        };
        self.monitor.restart("", monitor, has_socket)?;
        let mut script = command(SH.path()?, ["-c", GUARD]);
        script.extend(command(NFT.path()?, [TABLE, HOST_SET]));
        let guard = Launch { command: script, stdin: reader.into(), stdout: None };
        range.within(|| self.guard.restart("", guard, |_| true))
    }

    pub(crate) fn faults(&self, kernel: &Kernel, listing: &Listing) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        if !self.slirp.is_running()? || !is_connected(kernel) {
            faults.push("the relay to the outside (slirp4netns) is not running".to_owned());
        }
        if !self.is_watching()? {
            faults.push("the host's addresses are no longer watched".to_owned());
        }
        let open = unguarded(listing)?;
        faults.extend(
            open.iter().map(|net| format!("the host's address {net} is not closed to the range")),
        );
        Ok(faults)
    }

    pub(crate) fn stop(&self) -> Result<()> {
        [&self.slirp, &self.monitor, &self.guard].into_iter().try_for_each(Daemon::stop)
    }
}

fn command<'a>(program: PathBuf, rest: impl IntoIterator<Item = &'a str>) -> Vec<OsString> {
    [program.into()].into_iter().chain(rest.into_iter().map(OsString::from)).collect()
}

/// Whether a process holds the other end of the uplink.
pub(crate) fn is_connected(kernel: &Kernel) -> bool {
    kernel.link(UPLINK).is_some_and(|link| link.has_flag("LOWER_UP"))
}

/// Every address at which the calling thread's namespace takes packets for itself.
pub(crate) fn host_addresses() -> Result<Vec<IpNet>> {
    let routes = Kernel::read()?.routes;
    let local = routes.iter().filter(|route| route.kind == "local" && route.table == "local");
    Ok(local.filter_map(|route| route.destination()).collect())
}

/// The commands that add `addresses` to the host's sets.
pub(crate) fn closing(addresses: &[IpNet]) -> String {
    let command = |net: &IpNet| {
        let version = if net.addr().is_ipv4() { 4 } else { 6 };
        format!("add element inet {TABLE} {HOST_SET}{version} {{ {net} }}\n")
    };
    IpNet::aggregate(&addresses.to_vec()).iter().map(command).collect()
}

/// The host's addresses that the ruleset does not hold.
fn unguarded(listing: &Listing) -> Result<Vec<IpNet>> {
    let sets = [4, 6].map(|version| listing.elements(&format!("{HOST_SET}{version}")));
    let closed: Vec<IpNet> = sets.into_iter().flatten().filter_map(nets).flatten().collect();
    let mut addresses = host_addresses()?;
    addresses.retain(|address| !closed.iter().any(|net| net.contains(address)));
    Ok(addresses)
}

/// An element of an interval set: an address, a prefix or a range.
fn nets(element: &Value) -> Option<Vec<IpNet>> {
    let address = |value: &Value| value.as_str()?.parse::<IpAddr>().ok();
    if let Some(prefix) = element.get("prefix") {
        let length = u8::try_from(prefix["len"].as_u64()?).ok()?;
        return Some(vec![IpNet::new(address(&prefix["addr"])?, length).ok()?]);
    }
    let Some(range) = element.get("range") else { return Some(vec![address(element)?.into()]) };
    let subnets: IpSubnets = match (address(&range[0])?, address(&range[1])?) {
        (IpAddr::V4(first), IpAddr::V4(last)) => ipnet::Ipv4Subnets::new(first, last, 0).into(),
        (IpAddr::V6(first), IpAddr::V6(last)) => ipnet::Ipv6Subnets::new(first, last, 0).into(),
        _ => return None,
    };
    Some(subnets.collect())
}
