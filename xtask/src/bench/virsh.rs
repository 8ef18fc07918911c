//! A reset by hand: `virsh destroy` and `virsh restore`, on domains with plumbline's own definitions and tuning.

use anyhow::{Result, ensure};

use super::measure::{in_parallel, timed};
use super::site::Site;

/// A range whose machines virsh has saved.
pub(super) struct SavedByHand<'a> {
    site: &'a Site<'a>,
    range: &'a str,
    domains: Vec<String>,
    /// Where the embedded libvirt sees the range's folder, which goes when the range does.
    folder: String,
}

impl<'a> SavedByHand<'a> {
    pub(super) fn save(site: &'a Site<'a>, range: &'a str) -> Result<Self> {
        let folder = format!("/run/plumbline/{}", site.id(range)?);
        let saved = Self { site, range, domains: site.domains(range)?, folder };
        ensure!(!saved.domains.is_empty(), "{range} has no running domain");
        saved.restore_all(|name| format!("save {name} {}", saved.file(name)))?;
        Ok(saved)
    }

    /// In seconds. virsh only has to return: it neither plugs its guests in nor waits for them to answer.
    pub(super) fn reset(&self) -> Result<f64> {
        self.restore_all(|name| format!("destroy {name}"))
    }

    fn file(&self, domain: &str) -> String {
        format!("{}/{domain}.saved", self.folder)
    }

    fn restore_all(&self, stop: impl Fn(&str) -> String + Sync) -> Result<f64> {
        let count = self.domains.len();
        let one = |index: usize| {
            let name = &self.domains[index];
            let restore = format!("restore {}", self.file(name));
            match self.site.virsh(&format!("{}; {restore}", stop(name))) {
                // Now and then the stopped domain's tap lingers.
                Err(error) if format!("{error:#}").contains("already exists") => {
                    self.site.virsh(&restore)
                }
                done => done,
            }
        };
        let seconds = timed(|| in_parallel(count, count, one))?;
        ensure!(self.site.domains(self.range)?.len() == count, "virsh did not restore every guest");
        Ok(seconds)
    }
}
