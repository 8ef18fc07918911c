//! Waiting for a guest to come up or to go down, with a deadline and an eye on its machine.

use std::time::Duration;

use plumbline_contracts::InstanceName;
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::fault;
use tokio::time::{Instant, sleep};

use super::boot_watch::{BootWatch, Guest};
use super::{Machines, volumes_of};
use crate::domain::DomainFacts;
use crate::error::{Error, Result, effect};
use crate::files;
use crate::host::blocking;
use crate::range::RootDisk;

const PAUSE: Duration = Duration::from_millis(200);
const CONSOLE_LINES: usize = 20;
/// How long a guest gets to agree to power off, and then to do so.
const TO_AGREE: Duration = Duration::from_secs(20);
const TO_POWER_OFF: Duration = Duration::from_secs(120);

fn guest(instance: &Instance) -> Guest {
    if instance.node.boot == Boot::Appliance { Guest::Appliance } else { Guest::Image }
}

impl Machines {
    /// Where the console's log ends now. What comes after is the next boot's.
    pub(crate) fn console_mark(&self, instance: &InstanceName) -> u64 {
        self.range.node(instance).console_log().metadata().map_or(0, |log| log.len())
    }

    /// Waits until the agent of a guest that was running already answers. A failure shows the end of its console.
    pub(crate) async fn until_ready(&self, instance: &Instance) -> Result<()> {
        let agent = self.range.node(&instance.name).agent();
        let mark = self.console_mark(&instance.name);
        self.until(instance, mark, agent.wait_ready(self.deadline(instance))).await
    }

    /// Like [`Self::until_ready`], for a guest that was started from `disk` when its console's log ended at `mark`.
    pub(super) async fn until_booted(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        mark: u64,
    ) -> Result<()> {
        let node = self.range.node(&instance.name);
        let guest = if disk.is_unanswered(&node) { Guest::NewImage } else { guest(instance) };
        let agent = node.agent();
        self.watch(instance, guest, mark, agent.wait_ready(self.deadline(instance))).await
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
        self.watch(instance, guest(instance), mark, answer).await
    }

    async fn watch<T>(
        &self,
        instance: &Instance,
        guest: Guest,
        mark: u64,
        answer: impl Future<Output = Result<T, plumbline_guest::Error>>,
    ) -> Result<()> {
        let node = self.range.node(&instance.name);
        let problem = tokio::select! {
            answer = answer => match answer {
                Ok(_) => return node.set_answered(),
                Err(plumbline_guest::Error::Silent(deadline)) => format!(
                    "it did not answer within {} s (on a slow host, raise --boot-deadline-seconds)",
                    deadline.as_secs()
                ),
                Err(error) => error.to_string(),
            },
            death = self.death(instance, guest, mark) => death?,
        };
        let console = files::tail(&node.console_log(), CONSOLE_LINES);
        Err(Error::NoBoot { problem, console })
    }

    /// Returns only when the guest can no longer come up, with the reason.
    async fn death(&self, instance: &Instance, guest: Guest, mut mark: u64) -> Result<String> {
        let log = self.range.node(&instance.name).console_log();
        let mut watch = BootWatch::new(guest, Instant::now().into_std());
        loop {
            sleep(PAUSE).await;
            let now = Instant::now().into_std();
            if let Some(cause) = watch.read(&files::read_on(&log, &mut mark), now) {
                return Ok(cause);
            }
            match self.is_running(self.range.domain_name(&instance.name)).await? {
                Some(true) => {}
                Some(false) => {
                    return Ok("QEMU paused it, as it does when the host's disk is full".into());
                }
                None => return Ok("its machine stopped".into()),
            }
            if watch.wants_sample(now) {
                let activity = self.with(instance, |it, guest| it.qemu(guest)?.activity()).await;
                // If the machine has just stopped, the next round says so.
                if let Some(cause) = activity.ok().and_then(|activity| watch.sample(activity, now))
                {
                    return Ok(cause);
                }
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
