//! Transient domains: what we ask libvirt for, and what it says is there.

mod facts;
mod migration;
mod monitor;
mod process;
mod spec;

use std::time::{Duration, Instant};

use plumbline_node::{Error, Result, effect};
use virt::connect::Connect;
use virt::domain::{Domain, DomainState};
use virt::error::ErrorNumber;

use self::facts::range_in_name;
pub(crate) use self::facts::{DomainFacts, domain_name};
pub(crate) use self::migration::SocketFolder;
pub(crate) use self::monitor::{Activity, Qemu};
pub(crate) use self::process::kill;
pub(crate) use self::spec::{Boot, Disk, DomainSpec, Interface, MappedRam};

const OWNER_NAMESPACE: &str = "urn:plumbline:owner:1";
const TO_FREE_A_TAP: Duration = Duration::from_secs(30);

/// Whose a domain is. Clean-up goes by this tag, never by a domain's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) state: String,
    pub(crate) range: String,
    pub(crate) address: String,
    pub(crate) instance: String,
}

/// A connection to libvirt. Every call blocks.
#[derive(Debug)]
pub(crate) struct Hypervisor(Connect);

impl Hypervisor {
    pub(crate) fn open(uri: &str) -> Result<Self> {
        // Otherwise the library also prints each error on stderr.
        virt::error::clear_error_callback();
        Connect::open(Some(uri)).map(Self).map_err(failed(format!("connect to {uri}")))
    }

    /// Every live domain that carries an owner's tag, or those of the range with this id.
    pub(crate) fn domains(&self, range_id: Option<&str>) -> Result<Vec<DomainFacts>> {
        let all = self.0.list_all_domains(virt::sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE);
        let mut all = all.map_err(failed("list its domains"))?;
        let is_wanted = |id: &str| range_id.is_none_or(|wanted| wanted == id);
        // A name costs no call, and a host may have hundreds of other ranges' domains.
        all.retain(|domain| {
            range_in_name(&domain.name().unwrap_or_default()).is_none_or(is_wanted)
        });
        let described = all.iter().filter_map(|domain| describe(domain).transpose());
        let mut domains = described.collect::<Result<Vec<_>>>()?;
        domains.retain(|domain| is_wanted(&domain.range_id));
        Ok(domains)
    }

    /// Whether the domain runs, as against being paused; `None` if it is gone.
    pub(crate) fn is_running(&self, name: &str) -> Result<Option<bool>> {
        let state = unless_gone(self.0.lookup_domain_by_name(name).and_then(|it| it.state()));
        let state = state.map_err(failed(format!("find {name}")))?.map(|(state, _)| state);
        let live = state.filter(|state| !state.is(DomainState::Shutoff));
        Ok(live.map(|state| !state.is(DomainState::Paused)))
    }

    /// Starts QEMU with its processors stopped, so that the guest never sees an unplugged NIC.
    pub(crate) fn create_paused(&self, spec: &DomainSpec) -> Result<()> {
        // libvirt deletes a tap by opening it, which makes one anew if ours has been moved away. A
        // process that it forks for another domain in that moment keeps the name taken for a while.
        let tap_lingers = |error: &virt::error::Error| {
            error.code().is(ErrorNumber::OperationInvalid)
                && spec.interfaces.iter().any(|it| error.message().contains(&it.tap))
        };
        let xml = spec.xml();
        let deadline = Instant::now() + TO_FREE_A_TAP;
        let created = loop {
            match self.0.create_domain_xml(&xml, virt::sys::VIR_DOMAIN_START_PAUSED) {
                Err(error) if tap_lingers(&error) && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                created => break created,
            }
        };
        created.map(drop).map_err(failed(format!("start {}", spec.owner.instance)))
    }

    pub(crate) fn resume(&self, name: &str) -> Result<()> {
        let resumed = self.0.lookup_domain_by_name(name).and_then(|domain| domain.resume());
        resumed.map_err(failed(format!("resume {name}")))
    }

    /// Pulls the plug. A domain that is already gone counts as destroyed.
    pub(crate) fn destroy(&self, name: &str) -> Result<()> {
        effect("stop a domain", || {
            let destroyed = self.0.lookup_domain_by_name(name).and_then(|domain| domain.destroy());
            match unless_gone(destroyed) {
                // It may have been ending by itself, which libvirt reports in several ways.
                Err(error) if self.is_running(name)?.is_some() => {
                    Err(failed(format!("stop {name}"))(error))
                }
                _ => Ok(()),
            }
        })
    }
}

fn describe(domain: &Domain) -> Result<Option<DomainFacts>> {
    let described = domain.xml_desc(0).and_then(|xml| Ok((xml, domain.state()?.0)));
    let described = unless_gone(described).map_err(failed("describe a domain"))?;
    let live = described.filter(|(_, state)| !state.is(DomainState::Shutoff));
    Ok(live.and_then(|(xml, state)| DomainFacts::parse(&xml, state.is(DomainState::Running))))
}

/// A transient domain can vanish between any two calls.
fn unless_gone<T>(result: Result<T, virt::error::Error>) -> Result<Option<T>, virt::error::Error> {
    match result {
        Err(error) if error.code().is(ErrorNumber::NoDomain) => Ok(None),
        other => other.map(Some),
    }
}

fn failed(action: impl Into<String>) -> impl FnOnce(virt::error::Error) -> Error {
    |error| Error::Daemon {
        daemon: "libvirt",
        action: action.into(),
        message: error.message().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::images::Format;

    const MARKUP: &str = r#"a"/><disk type='block'/>&"#;

    fn spec() -> DomainSpec {
        let owner = || MARKUP.to_owned();
        DomainSpec {
            name: "name".into(),
            owner: Owner { state: owner(), range: owner(), address: owner(), instance: owner() },
            kvm: false,
            nested_virtualization: false,
            libvirt: 9_000_000,
            uid: 1000,
            gid: 1000,
            memory_mib: 954,
            cpus: 2,
            boot: Boot::Bios,
            is_appliance: false,
            ram: None,
            disks: vec![Disk {
                path: format!("/{MARKUP}/root.qcow2").into(),
                format: Format::Qcow2,
                backing: vec![("/base.qcow2".into(), Format::Raw)],
                serial: "root".into(),
                read_only: false,
            }],
            interfaces: vec![Interface { mac: "52:54:00:11:22:33".into(), tap: "tap".into() }],
            channels: Vec::new(),
            console_socket: "/console.sock".into(),
            console_log: "/console.log".into(),
        }
    }

    #[test]
    fn a_disk_is_a_file_whose_whole_chain_and_formats_are_stated() {
        let xml = spec().xml();
        let chain = "<backingStore type=\"file\"><format type=\"raw\"></format>\
            <source file=\"/base.qcow2\"></source><backingStore></backingStore></backingStore>";
        assert!(xml.contains("<disk type=\"file\"") && xml.contains(chain), "{xml}");
    }

    #[test]
    fn markup_in_a_name_or_a_path_stays_data() {
        let spec = spec();
        let xml = spec.xml();
        let facts = DomainFacts::parse(&xml, true).unwrap();
        let paths: Vec<_> = facts.disks.iter().map(|disk| &disk.path).collect();
        assert_eq!((&facts.owner, paths), (&spec.owner, vec![&spec.disks[0].path]));
        assert_eq!(facts.interfaces, spec.interfaces);
    }

    #[test]
    fn a_guest_under_kvm_can_run_guests_of_its_own_only_if_that_is_asked_for() {
        let hides = |nested_virtualization| {
            let xml = DomainSpec { kvm: true, nested_virtualization, ..spec() }.xml();
            ["vmx", "svm"].map(|it| xml.contains(&format!("policy=\"disable\" name=\"{it}\"")))
        };
        assert_eq!((hides(false), hides(true)), ([true; 2], [false; 2]));
    }

    #[test]
    fn a_domain_without_our_tag_is_nobodys() {
        let foreign = spec().xml().replace(OWNER_NAMESPACE, "urn:somebody:else");
        assert!(DomainFacts::parse(&foreign, true).is_none());
    }
}
