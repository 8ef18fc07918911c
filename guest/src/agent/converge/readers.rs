//! Decides which services read a changed file.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::owners::Owners;
use crate::failure::Result;
use crate::status::Status;
use crate::{disk, process};

const SETTINGS: &str = "/etc";
/// These are the system itself, or only run other programs. They have folders such as /etc/sysctl.d and /etc/skel.
const NO_SERVICES: [&str; 6] = ["systemd", "dbus", "dbus-broker", "cloud-init", "bash", "busybox"];

/// Something that can be restarted.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Service {
    Unit(String),
    /// What a container image is run for.
    Workload,
}

impl Service {
    pub(super) fn unit(&self) -> Option<&str> {
        match self {
            Self::Unit(name) => Some(name),
            Self::Workload => None,
        }
    }
}

/// What is known of a service that has been started.
pub(super) struct Reader {
    pub(super) service: Service,
    /// What it is called, such as `nginx`.
    pub(super) names: BTreeSet<String>,
    /// Its unit's file, or its programs. Their packages are its own.
    pub(super) parts: BTreeSet<PathBuf>,
    /// The files that its command line or its unit names.
    pub(super) named: BTreeSet<PathBuf>,
}

/// The absolute paths among a command's words, also as in `--config=PATH`.
pub(super) fn paths_in<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = PathBuf> {
    let values = words.filter_map(|word| word.rsplit('=').next());
    values.filter(|value| value.starts_with('/')).map(PathBuf::from)
}

impl Reader {
    /// The workload, with its descendants. A daemon that has left them may as well be a participant's.
    pub(super) fn of_the_workload(status: &Status) -> Self {
        let mut reader = Self {
            service: Service::Workload,
            names: BTreeSet::new(),
            parts: BTreeSet::new(),
            named: BTreeSet::new(),
        };
        reader.add_command(&status.launch.argv);
        let first = status.pid.map(Pid::from_raw);
        for pid in first.into_iter().chain(first.into_iter().flat_map(process::descendants)) {
            reader.add_command(&process::arguments(pid));
            reader.add_program(disk::text(format!("/proc/{pid}/comm")).unwrap_or_default().trim());
            reader.parts.extend(fs::read_link(format!("/proc/{pid}/exe")));
        }
        reader
    }

    fn add_command(&mut self, words: &[String]) {
        self.named.extend(paths_in(words.iter().map(String::as_str)));
        if let Some(program) = words.first() {
            self.add_program(program);
        }
    }

    /// In a container, root may not see which file another user's process runs.
    fn add_program(&mut self, program: &str) {
        self.names.extend(program.rsplit('/').next().map(str::to_owned));
        let path = std::env::var("PATH").unwrap_or_default();
        let folders = path.split(':').chain(process::PATH.split(':'));
        let mut files = folders.map(|folder| Path::new(folder).join(program));
        self.parts.extend(files.find(|file| file.is_file()));
    }

    fn reads(&self, path: &Path, owners: &Owners) -> bool {
        if self.named.contains(path) {
            return true;
        }
        let Some(top) = in_settings(path).last().and_then(|top| top.file_name()?.to_str()) else {
            return false;
        };
        let packages = self.parts.iter().flat_map(|part| owners.of(part));
        let (system, packages): (BTreeSet<_>, BTreeSet<_>) =
            packages.partition(|it| NO_SERVICES.contains(&it.as_str()));
        if !system.is_empty() && self.service != Service::Workload {
            return false;
        }
        let is_its_own = |part: &Path| {
            let all = owners.of(part);
            !all.is_empty() && all.iter().all(|owner| packages.contains(owner))
        };
        let mut names = self.names.iter().chain(packages.iter().copied());
        in_settings(path).any(is_its_own)
            || names.any(|name| !NO_SERVICES.contains(&name.as_str()) && stem(name) == stem(top))
    }
}

/// `path` and its folders, as far as they are below /etc.
fn in_settings(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().take_while(|it| it.starts_with(SETTINGS) && *it != Path::new(SETTINGS))
}

/// A name without its extension or its version: `rsyslog` for `rsyslog.d`, and `postgresql` for `postgresql-15`.
fn stem(name: &str) -> &str {
    let first = name.split(['.', '@']).next().unwrap_or(name);
    match first.trim_end_matches(|it: char| it.is_ascii_digit() || it == '-') {
        "" => name,
        stem => stem,
    }
}

/// Those of `readers` that read one of `paths`.
pub(super) fn of(paths: &[&Path], readers: Vec<Reader>) -> Result<BTreeSet<Service>> {
    let mut owners = Owners::default();
    let settings: Vec<_> = paths.iter().flat_map(|path| in_settings(path)).collect();
    if !readers.is_empty() && !settings.is_empty() {
        let parts = readers.iter().flat_map(|it| &it.parts).map(PathBuf::as_path);
        owners = Owners::about(parts.chain(settings)).read()?;
    }
    let due = readers.into_iter().filter(|it| paths.iter().any(|path| it.reads(path, &owners)));
    Ok(due.map(|reader| reader.service).collect())
}
