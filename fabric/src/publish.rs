//! Published ports. Each has a helper that lives in the range's namespace with no privilege, and that is handed
//! sockets which listen on the host's loopback addresses. It can open no other socket on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plumbline_contracts::Digest;
use plumbline_contracts::extension::PublishedPort;
use plumbline_contracts::observed::PublishedFacts;
use plumbline_projection::{Blueprint, Publication};

use crate::daemon::{Daemon, Launch, in_memory};
use crate::error::{Context, Error, Result, if_present};
use crate::handle::Fabric;
use crate::loopback::{self, Sockets};
use crate::namespace::Namespace;
use crate::subprocess::Program;

/// Holds a folder for each helper.
const FOLDER: &str = "ports";
/// The file in such a folder with the host's port, so that a free one stays the same.
const PORT: &str = "port";
/// Only for messages: the caller brings the program.
const HELPER: Program = Program::new("the helper of a published port", "plumbline");

impl Fabric {
    /// Refuses `blueprint` if something else than this range has a port that it publishes. It changes nothing.
    pub fn require_free_ports(&self, blueprint: &Blueprint) -> Result<()> {
        let mut fixed = blueprint.publications();
        fixed.retain(|it| it.port.published.is_some());
        if fixed.is_empty() {
            return Ok(());
        }
        // A suspended helper holds its port too.
        let mut own = BTreeSet::new();
        for facts in Helper::read_all(&self.dir)?.into_values() {
            own.extend(facts.listens.iter().map(|it| (facts.protocol, Some(it.port()))));
        }
        fixed.retain(|it| !own.contains(&(it.port.protocol, it.port.published)));
        fixed.iter().try_for_each(|it| Sockets::open(it, None).map(drop))
    }

    /// Publishes the ports of the blueprint that was last converged, and no others. One that is right is left running.
    ///
    /// `program` is a static program that takes `publish PROTOCOL TARGET UID`, becomes that user, and serves the sockets
    /// that it has as standard input and output.
    pub fn publish(&self, blueprint: &Blueprint, program: &[u8]) -> Result<()> {
        let publications = blueprint.publications();
        if publications.is_empty() {
            return stop_all(&self.dir);
        }
        let range = self.open()?.ok_or(Error::Absent)?;
        let mut due: Vec<_> =
            publications.iter().map(|it| (Helper::of(&self.dir, it), it)).collect();
        for helper in Helper::all(&self.dir)? {
            if due.iter().all(|(wanted, _)| *wanted != helper) {
                helper.remove()?;
            }
        }
        let serving = Helper::serving(&self.dir, &range)?;
        due.retain(|(helper, wanted)| {
            serving.get(helper).is_none_or(|facts| !is_right(facts, wanted, &publications))
        });
        if due.is_empty() {
            return Ok(());
        }
        // First all of them, since one may hold the port that another is to get.
        due.iter().try_for_each(|(helper, _)| helper.daemon().stop())?;
        let program = in_memory("plumbline-port", program)?;
        due.iter().try_for_each(|(helper, wanted)| helper.start(wanted, &program, &range, self.uid))
    }
}

/// A port that was given as a free one must not be one that the plan has come to name.
fn is_right(facts: &PublishedFacts, wanted: &Publication, all: &[Publication]) -> bool {
    let port = facts.listens.first().map(|it| it.port());
    let is_named =
        |it: &Publication| it.port.protocol == facts.protocol && it.port.published == port;
    facts.target == wanted.target && (wanted.port.published.is_some() || !all.iter().any(is_named))
}

pub(crate) fn facts(dir: &Path, range: &Namespace) -> Result<Vec<PublishedFacts>> {
    Ok(Helper::serving(dir, range)?.into_values().collect())
}

/// A helper writes to its log when it has a client and the log is empty, and at no other time.
pub(crate) fn was_visited(dir: &Path) -> Result<bool> {
    let has_text = |helper: &Helper| helper.daemon().log().metadata().is_ok_and(|it| it.len() > 0);
    Ok(Helper::all(dir)?.iter().any(has_text))
}

pub(crate) fn forget_visits(dir: &Path) -> Result<()> {
    for helper in Helper::all(dir)? {
        let daemon = helper.daemon();
        File::create(daemon.log()).on("empty", daemon.log())?;
    }
    Ok(())
}

/// Ends each helper, and keeps its folder.
pub(crate) fn halt_all(dir: &Path) -> Result<()> {
    Helper::all(dir)?.iter().try_for_each(|helper| helper.daemon().stop())
}

pub(crate) fn stop_all(dir: &Path) -> Result<()> {
    Helper::all(dir)?.iter().try_for_each(Helper::remove)?;
    let folder = dir.join(FOLDER);
    if_present(fs::remove_dir(&folder)).map(drop).on("remove", &folder)
}

/// The helper of one port, by its folder.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Helper(PathBuf);

impl Helper {
    fn of(dir: &Path, publication: &Publication) -> Self {
        let PublishedPort { published, target, protocol } = publication.port;
        let name =
            format!("{} {} {target} {protocol}", publication.instance.name, published.unwrap_or(0));
        Self(dir.join(FOLDER).join(&Digest::of(name).hex()[..16]))
    }

    fn all(dir: &Path) -> Result<Vec<Self>> {
        let folder = dir.join(FOLDER);
        let entries = if_present(fs::read_dir(&folder)).on("list", &folder)?.into_iter().flatten();
        entries.map(|entry| Ok(Self(entry.on("list", &folder)?.path()))).collect()
    }

    fn daemon(&self) -> Daemon {
        Daemon::new(&self.0, "publish", HELPER)
    }

    /// What the kernel says of each that is alive: where its sockets listen, and where its arguments lead.
    fn read_all(dir: &Path) -> Result<BTreeMap<Self, PublishedFacts>> {
        let helpers = Self::all(dir)?;
        let mut found = BTreeMap::new();
        if helpers.is_empty() {
            return Ok(found);
        }
        let sockets = loopback::by_inode()?;
        for helper in helpers {
            let Some(process) = helper.daemon().process()? else { continue };
            let socket = |name| sockets.get(&fs::metadata(process.path(name)).ok()?.ino());
            let Some(&(protocol, first)) = socket("fd/0") else { continue };
            let listens = socket("fd/1").map(|it| it.1).into_iter().chain([first]).collect();
            let arguments = fs::read_to_string(process.path("cmdline")).unwrap_or_default();
            if let Some(target) = arguments.split('\0').find_map(|word| word.parse().ok()) {
                found.insert(helper, PublishedFacts { protocol, listens, target });
            }
        }
        Ok(found)
    }

    /// The same for those that are not suspended, and that lead into `range` and not into an earlier namespace.
    fn serving(dir: &Path, range: &Namespace) -> Result<BTreeMap<Self, PublishedFacts>> {
        let mut serving = BTreeMap::new();
        for (helper, facts) in Self::read_all(dir)? {
            let daemon = helper.daemon();
            if let Some(process) = daemon.process()?
                && let Some(own) = Namespace::open(&process.path("ns/net"))?
                && own.is(range)?
                && daemon.is_running()?
            {
                serving.insert(helper, facts);
            }
        }
        Ok(serving)
    }

    fn start(
        &self,
        wanted: &Publication,
        program: &File,
        range: &Namespace,
        uid: u32,
    ) -> Result<()> {
        let file = self.0.join(PORT);
        let had = if_present(fs::read_to_string(&file)).on("read", &file)?;
        let Sockets { port, ipv4, ipv6 } =
            Sockets::open(wanted, had.and_then(|it| it.parse().ok()))?;
        fs::create_dir_all(&self.0).on("create", &self.0)?;
        fs::write(&file, port.to_string()).on("write", &file)?;

        let path = format!("/proc/{}/fd/{}", std::process::id(), program.as_raw_fd());
        let words = format!("{path} publish {} {} {uid}", wanted.port.protocol, wanted.target);
        let command = words.split(' ').map(OsString::from).collect();
        let launch = Launch { command, stdin: ipv4.into(), stdout: ipv6.map(Into::into) };
        let has_dropped_root = |process: &Path| {
            let status = fs::read_to_string(process.join("status")).unwrap_or_default();
            status.contains(&format!("Uid:\t{uid}\t"))
        };
        range.within(|| self.daemon().restart("", launch, has_dropped_root))
    }

    fn remove(&self) -> Result<()> {
        self.daemon().stop()?;
        if_present(fs::remove_dir_all(&self.0)).map(drop).on("remove", &self.0)
    }
}
