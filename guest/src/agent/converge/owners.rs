//! Which packages have a file or a folder, by the records of dpkg, apk or rpm.
//!
//! Packages that are built from one source count as one, as a service is often split: `nginx` and `nginx-common`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::failure::Result;
use crate::process::{self, command, run};

const DPKG: &str = "/var/lib/dpkg";
const APK: &str = "/lib/apk/db/installed";

/// The source packages that have each of some paths.
#[derive(Default)]
pub(super) struct Owners(BTreeMap<String, BTreeSet<String>>);

/// A package may list /bin/sh for what is /usr/bin/sh, or the other way round.
fn key(path: &str) -> &str {
    path.strip_prefix("/usr").unwrap_or(path)
}

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Owners {
    /// Knows nothing yet of `paths`, and is never to know any other.
    pub(super) fn about<'a>(paths: impl Iterator<Item = &'a Path>) -> Self {
        Self(paths.map(|path| (key(&path.to_string_lossy()).to_owned(), BTreeSet::new())).collect())
    }

    pub(super) fn add(&mut self, source: &str, path: &str) {
        if let Some(sources) = self.0.get_mut(key(path)) {
            sources.insert(source.to_owned());
        }
    }

    pub(super) fn of(&self, path: &Path) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.0.get(key(&path.to_string_lossy())).unwrap_or(&NONE)
    }

    /// The records are read as files where that can be done, since a slim image has no program for it.
    pub(super) fn read(mut self) -> Result<Self> {
        let dpkg = Path::new(DPKG);
        self.read_dpkg(&text(dpkg.join("status")), |list| text(dpkg.join("info").join(list)));
        self.read_apk(&text(APK));
        // Busybox has an `rpm` too, which keeps no records.
        if !dpkg.is_dir() && process::is_installed("rpmquery") {
            let format = "[%{=SOURCERPM} %{FILENAMES}\n]";
            self.read_rpm(&run(command("rpmquery").args(["-a", "--qf", format]))?);
        }
        Ok(self)
    }

    fn read_dpkg(&mut self, status: &str, list: impl Fn(String) -> String) {
        for package in status.split("\n\n") {
            let field = |name: &str| {
                package.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
            };
            let Some(name) = field("Package:") else { continue };
            let source = field("Source:").unwrap_or(name);
            let architecture = field("Architecture:").unwrap_or_default();
            let paths = list(format!("{name}.list")) + &list(format!("{name}:{architecture}.list"));
            paths.lines().for_each(|path| self.add(source, path));
        }
    }

    fn read_apk(&mut self, installed: &str) {
        let mut source = "";
        let mut folder = "";
        for line in installed.lines() {
            match line.split_once(':') {
                Some(("P" | "o", name)) => source = name,
                Some(("F", name)) => {
                    folder = name;
                    self.add(source, &format!("/{folder}"));
                }
                Some(("R", name)) => self.add(source, &format!("/{folder}/{name}")),
                _ => {}
            }
        }
    }

    fn read_rpm(&mut self, listing: &str) {
        for (archive, path) in listing.lines().filter_map(|line| line.split_once(' ')) {
            // It is NAME-VERSION-RELEASE.src.rpm.
            if let Some(source) = archive.rsplitn(3, '-').nth(2) {
                self.add(source, path);
            }
        }
    }
}
