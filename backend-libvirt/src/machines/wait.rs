//! Waiting for a guest to come up or to go down, with a deadline and an eye on its machine.

use std::time::Duration;

use plumbline_contracts::InstanceName;
use plumbline_node::{Error, Machine, MachineFolder, Result, files};
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::Progress;
use tokio::time::{Instant, sleep};

use super::Domains;
use super::boot_watch::{BootWatch, Guest};
use crate::domain::{DomainFacts, domain_name};
use crate::range::RootDisk;

const PAUSE: Duration = Duration::from_millis(200);
const CONSOLE_LINES: usize = 20;
/// How long a guest gets to agree to power off, and then to do so.
const TO_AGREE: Duration = Duration::from_secs(20);
const TO_POWER_OFF: Duration = Duration::from_secs(120);

fn guest(instance: &Instance) -> Guest {
    if instance.node.boot == Boot::Appliance { Guest::Appliance } else { Guest::Image }
}

impl Domains {
    /// Where the console's log ends now. What comes after is the next boot's.
    pub(super) fn console_mark(&self, instance: &InstanceName) -> u64 {
        self.range.machine(instance).console_log().metadata().map_or(0, |log| log.len())
    }

    /// Waits for the agent of a guest that was started from `disk` when its console's log ended at `mark`.
    pub(super) async fn until_booted(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        mark: u64,
    ) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        let guest = if disk.is_unanswered(&machine) { Guest::NewImage } else { guest(instance) };
        let agent = machine.agent();
        self.watch(instance, guest, mark, agent.wait_ready(self.deadline(instance))).await
    }

    pub(super) fn deadline(&self, instance: &Instance) -> Duration {
        self.installation.settings.boot_deadline(instance.node.boot.digest().is_some())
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
        let machine = self.range.machine(&instance.name);
        let console = || files::tail(&machine.console_log(), CONSOLE_LINES);
        tokio::select! {
            answer = answer => match answer {
                Ok(_) => machine.set_answered(),
                Err(error) => Err(Error::no_answer(error, console())),
            },
            problem = self.until_failed(instance, guest, mark) => Err(Error::no_boot(problem?, console())),
        }
    }

    /// Returns only when the guest can no longer come up, with the reason.
    async fn until_failed(
        &self,
        instance: &Instance,
        guest: Guest,
        mut mark: u64,
    ) -> Result<String> {
        let log = self.range.machine(&instance.name).console_log();
        let mut watch = BootWatch::new(guest, Instant::now().into_std());
        loop {
            sleep(PAUSE).await;
            let now = Instant::now().into_std();
            if let Some(cause) = watch.read(&files::read_on(&log, &mut mark), now) {
                return Ok(cause);
            }
            match self.is_running(domain_name(&self.range.id, &instance.name)).await? {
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
    pub(super) async fn stop(&self, domain: &DomainFacts, disk_matters: bool) -> Result<()> {
        let worth_asking = |name: &InstanceName| {
            !domain.volume_disks().is_empty() || (disk_matters && self.is_on_record(domain, name))
        };
        if domain.running
            && let Some(instance) = &domain.instance
            && worth_asking(instance)
        {
            let agent = self.range.machine(instance).agent().with_patience(TO_AGREE);
            // The machine may be off before its answer has arrived.
            let asked = agent.shutdown().await;
            let agreed = matches!(asked, Ok(()) | Err(plumbline_guest::Error::Interrupted));
            let deadline = Instant::now() + if agreed { TO_POWER_OFF } else { Duration::ZERO };
            while Instant::now() < deadline && self.is_running(domain.name.clone()).await?.is_some()
            {
                sleep(PAUSE / 4).await;
            }
            if self.is_running(domain.name.clone()).await?.is_some() {
                self.monitor.report(Progress::Message(format!(
                    "{instance} did not shut down, so its power is cut and its last writes may be lost"
                )));
            }
        }
        self.discard(domain.name.clone()).await
    }

    /// Ends the domain `name` at once.
    pub(super) async fn discard(&self, name: String) -> Result<()> {
        self.blocking(move |it| {
            it.connection.hypervisor.destroy(&name)?;
            // Forks come and go by the thousand.
            it.connection.qemu_log(&name).map_or(Ok(()), |log| files::unlink(&log))
        })
        .await
    }

    /// `None` once the domain is gone.
    async fn is_running(&self, name: String) -> Result<Option<bool>> {
        self.blocking(move |it| it.connection.hypervisor.is_running(&name)).await
    }
}
