//! Does a walker's work in the guests. Whatever goes wrong there becomes an answer, and nothing waits for ever.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::{Address, InstanceName};
use plumbline_exercise::log::{Answer, Delivery, Effect, Event, Reading};
use plumbline_exercise::model::{Condition, Program};
use plumbline_exercise::{Exercise, Millis};
use tokio::io::empty;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::clock::Clock;
use super::output::{Censor, Printed};
use super::source::{ROOT, Source};
use crate::{
    Access, BackendError, Binding, Command, Context, Error, Monitor, Range, Scratch, Streams,
    causes,
};

pub(super) const SHELL: &str = "/bin/sh";
/// An image's own `PATH` may begin with a folder that its users can write to.
const SYSTEM_PATH: &str = "PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH";
/// The exit status of a shell that cannot parse its command, and of much else.
const SYNTAX_ERROR: u8 = 2;
const INJECT_TIME: Duration = Duration::from_secs(5 * 60);
/// For making a source's folder, and the like.
const CHORE_TIME: Duration = Duration::from_secs(30);
/// How long the host waits beyond a program's timeout, which only a working agent enforces.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// A virtual machine's agent runs six commands at once, and injects and users need some.
const PROBES_ON_A_VIRTUAL_MACHINE: usize = 4;
const PROBES_IN_A_CONTAINER: usize = 64;

/// The machines of a range, for one run.
pub(super) struct Guests {
    pub(super) binding: Binding,
    context: Context,
    exercise: Arc<Exercise>,
    censor: Censor,
    /// By the address of each inject, and of each condition's binding.
    sources: BTreeMap<Address, Source>,
    turns: BTreeMap<InstanceName, Semaphore>,
    _scratch: Scratch,
}

/// One of them.
pub(super) struct Machine<'a> {
    guests: &'a Guests,
    name: &'a InstanceName,
}

impl Guests {
    /// The backend of `binding` must have [`Access`].
    pub(super) fn of(
        range: &Range,
        binding: &Binding,
        exercise: &Arc<Exercise>,
    ) -> Result<Self, Error> {
        let accepted = range.existing()?;
        let scratch = range.runtime.scratch()?;
        let injects = exercise.injects.iter();
        let injects = injects.filter_map(|(address, it)| Some((address, it.source.as_ref()?)));
        let probes = exercise.conditions.iter().filter_map(|(address, it)| match &it.program {
            Program::Source(name) => Some((address, name)),
            Program::Command(_) => None,
        });
        let blobs = &range.context.blobs;
        let mut sources = BTreeMap::new();
        for (address, name) in injects.chain(probes) {
            let Some(tree) = accepted.stored().inputs.sources.get(address) else { continue };
            let folder = scratch.path().join(sources.len().to_string());
            let source = Source::lay_out(name, tree, blobs, folder).map_err(Error::file(blobs))?;
            sources.insert(address.clone(), source);
        }
        let at_once = if accepted.envelope().runs_containers() {
            PROBES_IN_A_CONTAINER
        } else {
            PROBES_ON_A_VIRTUAL_MACHINE
        };
        let probed = exercise.conditions.values().map(|condition| condition.instance.clone());
        Ok(Self {
            binding: binding.clone(),
            context: Context { monitor: Monitor::default(), ..range.context.clone() },
            exercise: Arc::clone(exercise),
            censor: Censor::new(&range.secrets),
            sources,
            turns: probed.map(|instance| (instance, Semaphore::new(at_once))).collect(),
            _scratch: scratch,
        })
    }

    pub(super) async fn read(&self, condition: Address, due: Millis, clock: Clock) -> Event {
        let probe = &self.exercise.conditions[&condition];
        let _turn = self.turns[&probe.instance].acquire().await;
        let started = clock.now();
        let answer = match self.probe(&condition, probe).await {
            Ok(printed) => self.censor.answer(&printed, self.exercise.predicate_of(probe)),
            Err(reason) => Answer::Failed(self.censor.reason(&reason)),
        };
        Event::Reading(Reading { condition, due, started, answer })
    }

    async fn probe(&self, address: &Address, probe: &Condition) -> Result<Printed, String> {
        let machine = Machine { guests: self, name: &probe.instance };
        match &probe.program {
            Program::Command(line) => {
                let printed = machine.try_probe(probe, Command::new([SHELL, "-c", line])).await?;
                if printed.status == SYNTAX_ERROR {
                    machine.parse(line).await?;
                }
                Ok(printed)
            }
            Program::Source(name) => {
                let source = self.source(address)?;
                if !source.has_a_program {
                    return Err(format!("the source `{name}` has no file `run`"));
                }
                // It is placed anew each time, so that an edit in the guest does not last.
                let placed = source.place(&machine, probe.user.as_deref().unwrap_or(ROOT)).await?;
                let printed = machine.try_probe(probe, placed.command()).await;
                placed.remove(&machine).await;
                printed
            }
        }
    }

    pub(super) async fn inject(&self, delivery: Delivery) -> Event {
        let effect = self.deliver(&delivery).await;
        let effect = effect.unwrap_or_else(|reason| Effect::Failed(self.censor.reason(&reason)));
        Event::InjectEnded { delivery, effect }
    }

    /// Its folder stays, since what it leaves running may need that.
    async fn deliver(&self, delivery: &Delivery) -> Result<Effect, String> {
        let inject = &self.exercise.injects[&delivery.inject];
        let user = inject.recipients[&delivery.instance].user.as_deref().unwrap_or(ROOT);
        let machine = Machine { guests: self, name: &delivery.instance };
        let source = self.source(&delivery.inject)?;
        let placed = source.place(&machine, user).await?;
        if !source.has_a_program {
            return Ok(Effect::Copied(placed.files));
        }
        let command = Command { env: inject.environment.clone(), ..placed.command() };
        let printed = machine.exec(command, user, INJECT_TIME).await?;
        Ok(Effect::Exited(self.censor.exit(&printed)))
    }

    fn source(&self, address: &Address) -> Result<&Source, &'static str> {
        self.sources.get(address).ok_or("the range lacks its source; apply the scenario again")
    }
}

impl Machine<'_> {
    fn access(&self) -> &dyn Access {
        self.guests.binding.backend().access().expect("a run starts only where there is access")
    }

    /// What its last try gave.
    async fn try_probe(&self, probe: &Condition, mut command: Command) -> Result<Printed, String> {
        command.env.clone_from(&probe.environment);
        let user = probe.user.as_deref().unwrap_or(ROOT);
        for _ in 1..probe.tries {
            match self.exec(command.clone(), user, probe.timeout).await {
                Ok(printed) if printed.status == 0 => return Ok(printed),
                _ => sleep(BETWEEN_TRIES).await,
            }
        }
        self.exec(command, user, probe.timeout).await
    }

    /// Passes if the machine's shell can parse `line`.
    async fn parse(&self, line: &str) -> Result<(), String> {
        let parsed = self.exec(Command::new([SHELL, "-nc", line]), ROOT, CHORE_TIME).await?;
        match self.guests.censor.exit(&parsed) {
            exit if exit.status == 0 => Ok(()),
            exit => Err(format!("the shell cannot parse it: {}", exit.errors.trim())),
        }
    }

    async fn exec(&self, command: Command, user: &str, time: Duration) -> Result<Printed, String> {
        let command = Command { user: Some(user.to_owned()), timeout: Some(time), ..command };
        let mut output = self.guests.censor.capture();
        let mut errors = self.guests.censor.capture();
        let streams = Streams { stdin: &mut empty(), stdout: &mut output, stderr: &mut errors };
        let running = self.access().exec(&self.guests.context, self.name, &command, streams);
        let status = self.within(time + PATIENCE, running).await.map_err(|error| causes(&error))?;
        Ok(Printed { status, output, errors })
    }

    /// Runs a script of our own, which must exit 0, and returns its output.
    pub(super) async fn script(
        &self,
        user: &str,
        script: &str,
        arguments: &[String],
    ) -> Result<String, String> {
        let mut command = Command::new([SHELL, "-c", &format!("{SYSTEM_PATH}; {script}"), "sh"]);
        command.argv.extend_from_slice(arguments);
        command.cwd = Some("/".to_owned());
        let printed = self.exec(command, user, CHORE_TIME).await?;
        match self.guests.censor.exit(&printed) {
            exit if exit.status == 0 => Ok(printed.text()),
            exit => Err(format!("exit status {}: {}", exit.status, exit.errors.trim())),
        }
    }

    pub(super) async fn copy_in(&self, from: &Path, to: &str) -> Result<(), BackendError> {
        let copying = self.access().copy_in(&self.guests.context, self.name, from, to);
        self.within(INJECT_TIME, copying).await
    }

    async fn within<T>(
        &self,
        time: Duration,
        call: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, BackendError> {
        let silent = || format!("{} did not answer in {} s", self.name, time.as_secs());
        timeout(time, call).await.unwrap_or_else(|_| Err(BackendError::new(silent())))
    }
}
