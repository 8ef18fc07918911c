//! Waiting for a guest to come up or to go down, with a deadline and an eye on its machine.

use std::time::Duration;

use plumbline_contracts::InstanceName;
use plumbline_projection::Instance;
use plumbline_runtime::fault;
use tokio::time::{Instant, sleep};

use super::{Machines, volumes_of};
use crate::domain::DomainFacts;
use crate::error::{Error, Result, effect};
use crate::files;
use crate::host::blocking;

const PAUSE: Duration = Duration::from_millis(200);
const CONSOLE_LINES: usize = 20;
/// How long a guest gets to agree to power off, and then to do so.
const TO_AGREE: Duration = Duration::from_secs(20);
const TO_POWER_OFF: Duration = Duration::from_secs(120);

/// What a kernel, SeaBIOS and OVMF print when waiting longer cannot help.
const LAST_WORDS: [(&str, &str); 3] = [
    ("Kernel panic - not syncing", "its kernel panicked"),
    ("No bootable device", "its disk does not boot by BIOS"),
    ("BdsDxe: failed to load", "its disk does not boot by UEFI"),
];

impl Machines {
    /// Where the console's log ends now. What comes after is the next boot's.
    pub(crate) fn console_mark(&self, instance: &InstanceName) -> u64 {
        self.range.node(instance).console_log().metadata().map_or(0, |log| log.len())
    }

    /// Waits until the guest's agent answers. A failure shows the end of its console.
    pub(crate) async fn until_ready(&self, instance: &Instance, mark: u64) -> Result<()> {
        let agent = self.range.node(&instance.name).agent();
        self.until(instance, mark, agent.wait_ready(self.deadline(instance))).await
    }

    /// Has a guest that was paused or loaded set its clock, renew its random state and mount its volumes.
    pub(crate) async fn wake(&self, instance: &Instance) -> Result<()> {
        let (node, mark) = (self.range.node(&instance.name), self.console_mark(&instance.name));
        fault::point("before", "wake a guest")?;
        self.until(instance, mark, node.agent().wake(self.deadline(instance))).await?;
        node.mark(None)
    }

    fn deadline(&self, instance: &Instance) -> Duration {
        self.host.boot_deadline(instance.node.boot.digest().is_some())
    }

    /// Waits for the agent's `answer`, for as long as the guest may still give one.
    pub(super) async fn until<T>(
        &self,
        instance: &Instance,
        mark: u64,
        answer: impl Future<Output = Result<T, plumbline_guest::Error>>,
    ) -> Result<()> {
        let node = self.range.node(&instance.name);
        let problem = tokio::select! {
            answer = answer => match answer {
                Ok(_) => return Ok(()),
                Err(plumbline_guest::Error::Silent(deadline)) => format!(
                    "it did not answer within {} s (on a slow host, raise --boot-deadline-seconds)",
                    deadline.as_secs()
                ),
                Err(error) => error.to_string(),
            },
            death = self.death(instance, mark) => death?.to_owned(),
        };
        let console = files::tail(&node.console_log(), CONSOLE_LINES);
        Err(Error::NoBoot { problem, console })
    }

    /// Returns only when the guest can no longer come up, with the reason.
    async fn death(&self, instance: &Instance, mark: u64) -> Result<&'static str> {
        let log = self.range.node(&instance.name).console_log();
        loop {
            sleep(PAUSE).await;
            let console = files::end_of(&log, mark);
            let console = String::from_utf8_lossy(&console);
            if let Some((_, reason)) = LAST_WORDS.iter().find(|(words, _)| console.contains(words))
            {
                return Ok(reason);
            }
            match self.is_running(self.range.domain_name(&instance.name)).await? {
                Some(true) => {}
                Some(false) => {
                    return Ok("QEMU paused it, as it does when the host's disk is full");
                }
                None => return Ok("its machine stopped"),
            }
        }
    }

    /// Stops a domain. The guest is first asked to power off by itself if it has a volume, or if
    /// `disk_matters` and its disk is still on record.
    pub(crate) async fn stop(&self, domain: &DomainFacts, disk_matters: bool) -> Result<()> {
        let worth_asking = |name: &InstanceName| {
            !volumes_of(domain).is_empty() || (disk_matters && self.is_on_record(domain, name))
        };
        let instance = self.range.instance_of(domain).filter(|_| domain.running);
        if let Some(instance) = instance.filter(worth_asking) {
            let agent = self.range.node(&instance).agent().with_patience(TO_AGREE);
            // The machine may be off before its answer has arrived.
            let asked = agent.shutdown().await;
            let agreed = matches!(asked, Ok(()) | Err(plumbline_guest::Error::Interrupted));
            let deadline = Instant::now() + if agreed { TO_POWER_OFF } else { Duration::ZERO };
            while Instant::now() < deadline && self.is_running(domain.name.clone()).await?.is_some()
            {
                sleep(PAUSE / 4).await;
            }
        }
        let (machines, name) = (self.clone(), domain.name.clone());
        blocking(move || effect("stop a domain", || machines.link.hypervisor.destroy(&name))).await
    }

    /// `None` once the domain is gone.
    async fn is_running(&self, name: String) -> Result<Option<bool>> {
        let machines = self.clone();
        blocking(move || machines.link.hypervisor.is_running(&name)).await
    }
}
