//! One observation of a range, with all that a page or a statement says of it.

use std::collections::{BTreeMap, HashMap};

use plumbline_admission::{Baseline, Subject, Verdict};
use plumbline_contracts::net::Protocol;
use plumbline_contracts::operation::State;
use plumbline_contracts::participants::Participants;
use plumbline_contracts::{
    Address, ContractError, Digest, InstanceName, RangeName, Resource, RuntimeDomain, Strength,
    printable,
};
use plumbline_exercise::{Briefing, RunResult, briefings};
use plumbline_projection::{Blueprint, Expectation, Note, Probe};
use plumbline_runtime::{Binding, Error, Journalled, Parent, Range, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Topology;
use crate::run::{LastRun, RunFindings};
use crate::sources::{self, Withheld};
use crate::topology::{Verdicts, worse};

/// How many of a range's newest operations a report lists.
pub(crate) const HISTORY: u32 = 100;
/// A range as it was observed once. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub(crate) findings: Findings,
    pub(crate) topology: Topology,
    pub(crate) connections: Vec<Connection>,
    /// The newest first.
    pub(crate) operations: Vec<Operation>,
    /// The whole of the run that `findings` has in short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_run: Option<RunResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) briefings: Vec<Briefing>,
}

/// What is signed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(crate) range: RangeName,
    pub(crate) revision: u64,
    pub(crate) observed_at: String,
    pub(crate) ok: bool,
    pub(crate) simulation: bool,
    pub(crate) entered: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fork_of: Option<Parent>,
    /// Whether a machine came from a range that was saved as it was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) restored_as_is: bool,
    /// The machines that had been stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) stopped: Vec<InstanceName>,
    pub(crate) envelope: String,
    /// The program that judged, with its version.
    pub(crate) verifier: String,
    pub(crate) digests: Digests,
    pub(crate) checks: Vec<Check>,
    pub(crate) notes: Vec<Note>,
    /// The sections of the scenario that are not executed.
    #[serde(default)]
    pub(crate) not_executed: Vec<String>,
    /// The source files whose content is in no digest that another could make again.
    #[serde(default, skip_serializing_if = "Withheld::is_empty")]
    pub(crate) withheld_sources: Withheld,
    /// The last run of the range's present plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<RunFindings>,
}

impl Findings {
    /// A sentence for each way in which the range was not simply built from its plan.
    pub(crate) fn origins(&self) -> Vec<String> {
        let mut origins = Vec::new();
        if let Some(parent) = &self.fork_of {
            origins.push(format!("It is a fork of {parent}, and has that range's keys and flags."));
        }
        if self.restored_as_is {
            origins.push(
                "It goes on from a range that was saved as it was, with any drift.".to_owned(),
            );
        }
        if !self.stopped.is_empty() {
            let names: Vec<_> = self.stopped.iter().map(InstanceName::as_str).collect();
            origins.push(format!(
                "Nothing was checked in its stopped machines: {}.",
                names.join(", ")
            ));
        }
        origins
    }
}

/// What the verdicts are about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Digests {
    /// The [`scenario_digest`] of the provisioning resources that are accepted.
    pub scenario: Digest,
    /// The [`exercise_digest`], if there is an exercise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exercise: Option<Digest>,
    /// The log of the run that is reported, if one is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_log: Option<Digest>,
    /// The request commitment of the last provisioning plan that was committed, unless none was.
    pub plan: Option<Digest>,
    /// The envelope that the range was admitted under.
    pub envelope: Digest,
    /// The images, the source files and keyed fingerprints of all that is secret, together.
    pub inputs: Digest,
    /// The source files, but for the content of secret ones. A range that has none has no such digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sources: Option<Digest>,
    /// The RFC 8785 form of the snapshot.
    pub snapshot: Digest,
    /// The image of each node that boots one.
    pub images: BTreeMap<Address, Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Check {
    pub(crate) address: Address,
    pub(crate) instance: Option<InstanceName>,
    pub(crate) subject: Subject,
    pub(crate) expected: String,
    pub(crate) observed: String,
    pub(crate) verdict: Verdict,
    pub(crate) strength: Strength,
    /// The rule of admission that it breaks.
    pub(crate) rule: Option<String>,
}

/// A connection that a guest was to try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) from: InstanceName,
    pub(crate) from_switch: String,
    pub(crate) to: InstanceName,
    pub(crate) to_switch: String,
    /// Such as `tcp/80`.
    pub(crate) traffic: String,
    pub(crate) should_pass: bool,
    pub(crate) observed: String,
    pub(crate) verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Operation {
    pub(crate) started_at: String,
    pub(crate) actor: String,
    /// Such as `repair`, or what a checkpoint or a reset did.
    pub(crate) kind: String,
    pub(crate) state: State,
    /// How many resources it changed.
    pub(crate) changed: usize,
    /// The first lines of its first diagnostics.
    pub(crate) said: Vec<String>,
}

/// The digest of a scenario as it compiles, without its secrets. Comments and layout do not count.
pub fn scenario_digest<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
) -> Result<Digest, ContractError> {
    let mut payloads = Map::new();
    for resource in resources {
        let mut resource = resource.clone();
        resource.redact()?;
        payloads.insert(resource.address.to_string(), resource.payload.to_value());
    }
    Digest::of_json(&Value::Object(payloads))
}

/// The same for the `resources` of an exercise, with what its `participants` require at the start.
pub fn exercise_digest<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    participants: &Participants,
) -> Result<Digest, ContractError> {
    let resources = scenario_digest(resources)?;
    Digest::of_json(&json!([resources, participants.starting_assertions()]))
}

impl Report {
    /// Observes `range`, which is one of `runtime`'s, as a verify does.
    pub async fn observe(
        runtime: &Runtime,
        range: &mut Range,
        binding: &Binding,
    ) -> Result<Self, Error> {
        let judged = range.verify(binding).await?;
        let store = runtime.store();
        let name = &range.record().ok_or(Error::Superseded)?.name;
        // Read afterwards: a user may have got access while the guests answered.
        let record = store.record(name).await?.ok_or(Error::Superseded)?;
        let accepted = runtime.accepted(name).await?;
        let blueprint = accepted.blueprint()?;
        let envelope = accepted.envelope();
        let checks: Vec<_> = judged.checks().iter().map(Check::from).collect();
        let probes = blueprint.probes();
        let probes = probes.iter().map(|it| (Subject::Connection(it.id.clone()), it)).collect();
        let simulation = envelope.is_simulation();
        let verdicts = verdicts(blueprint, &checks, &probes);
        let tried = checks
            .iter()
            .filter_map(|check| Connection::of(blueprint, probes.get(&check.subject)?, check));
        let journal = store.journal(name, HISTORY).await?;
        let withheld_sources = sources::withheld(&accepted.stored().inputs, blueprint);
        let mut digests = Digests::of(runtime, name, &accepted, &withheld_sources).await?;
        let mut last = None;
        if digests.exercise.is_some() {
            last = LastRun::of(runtime, &record, &accepted).await?;
        }
        digests.run_log = last.as_ref().map(|run| run.log.clone());
        let (run, last_run) = last.map(|it| (it.findings, it.result)).unzip();
        // An exercise that is not whole has no briefings, and is reported as not run.
        let briefings = range.exercise().ok().and_then(|it| briefings(&it).ok());
        Ok(Self {
            last_run,
            briefings: briefings.unwrap_or_default(),
            topology: Topology {
                simulation,
                ..Topology::of(name.as_str(), blueprint, Some(&verdicts))
            },
            connections: tried.collect(),
            operations: journal.into_iter().map(Operation::from).collect(),
            findings: Findings {
                range: record.name,
                revision: record.revision,
                observed_at: record.verification.ok_or(Error::Superseded)?.at,
                ok: judged.passed(),
                simulation,
                entered: record.entered,
                fork_of: record.setup.fork_of,
                restored_as_is: record.setup.restored_as_is,
                stopped: record.setup.stopped.machines().iter().cloned().collect(),
                envelope: envelope.id().to_owned(),
                verifier: concat!("plumbline ", env!("CARGO_PKG_VERSION")).to_owned(),
                digests,
                run,
                checks,
                notes: blueprint.notes.clone(),
                not_executed: record.setup.not_executed,
                withheld_sources,
            },
        })
    }

    /// Whether no check breaks a rule.
    pub fn is_as_planned(&self) -> bool {
        self.findings.ok
    }

    /// The picture, with a verdict on each switch and machine.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }
}

/// A connection counts for the switch or the node whose rule it proves, and not for whoever tried it.
fn verdicts(
    blueprint: &Blueprint,
    checks: &[Check],
    probes: &HashMap<Subject, &Probe>,
) -> Verdicts {
    let mut verdicts = Verdicts::default();
    for check in checks {
        let is_ruled = |name: &&InstanceName| {
            blueprint.instances.get(*name).is_some_and(|it| it.node.address == check.address)
        };
        let instance = match probes.get(&check.subject) {
            Some(probe) => [&probe.from, &probe.to].into_iter().find(is_ruled),
            None => check.instance.as_ref(),
        };
        let worst = match instance {
            Some(name) => verdicts.instances.entry(name.to_string()).or_insert(check.verdict),
            None => verdicts.switches.entry(check.address.clone()).or_insert(check.verdict),
        };
        *worst = worse(*worst, check.verdict);
    }
    verdicts
}

impl Digests {
    /// Those of a range's `accepted` state. Nothing is observed.
    pub async fn stored(
        runtime: &Runtime,
        range: &RangeName,
        accepted: &Baseline,
    ) -> Result<Self, Error> {
        let withheld = sources::withheld(&accepted.stored().inputs, accepted.blueprint()?);
        Self::of(runtime, range, accepted, &withheld).await
    }

    async fn of(
        runtime: &Runtime,
        range: &RangeName,
        accepted: &Baseline,
        withheld: &Withheld,
    ) -> Result<Self, Error> {
        let stored = accepted.stored();
        let plan = runtime.last_plan(range).await?;
        let state_key = runtime.state_key()?;
        let files = &stored.inputs.sources;
        let inputs =
            sources::concealed(&stored.inputs, withheld, |it| state_key.conceal(range, it));
        let of_domain = |domain| stored.snapshot.resources(domain);
        let exercise = [RuntimeDomain::Evaluation, RuntimeDomain::Orchestration];
        let exercise: Vec<_> = exercise.into_iter().flat_map(of_domain).collect();
        let mut of_the_exercise = None;
        if !exercise.is_empty() {
            let record = runtime.record(range).await?;
            of_the_exercise = Some(exercise_digest(exercise, &record.setup.participants)?);
        }
        Ok(Self {
            exercise: of_the_exercise,
            run_log: None,
            scenario: scenario_digest(of_domain(RuntimeDomain::Provisioning))?,
            // The journal outlives a range, so an empty one has no plan whatever the journal says.
            plan: if stored.snapshot.entries.is_empty() { None } else { plan },
            envelope: accepted.envelope().identity().digest,
            inputs: inputs.digest()?,
            sources: if files.is_empty() { None } else { Some(sources::digest(files, withheld)?) },
            snapshot: Digest::of_json(&json!(stored.snapshot))?,
            images: stored.inputs.images.clone(),
        })
    }

    /// Each of them, by name.
    pub(crate) fn named(&self) -> Vec<(String, &Digest)> {
        let single = [
            ("scenario", Some(&self.scenario)),
            ("exercise", self.exercise.as_ref()),
            ("run-log", self.run_log.as_ref()),
            ("plan", self.plan.as_ref()),
            ("envelope", Some(&self.envelope)),
            ("inputs", Some(&self.inputs)),
            ("sources", self.sources.as_ref()),
            ("snapshot", Some(&self.snapshot)),
        ];
        let single = single.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it?)));
        single.chain(self.images.iter().map(|(node, it)| (format!("image/{node}"), it))).collect()
    }
}

impl From<&plumbline_admission::Check> for Check {
    fn from(check: &plumbline_admission::Check) -> Self {
        Self {
            address: check.address.clone(),
            instance: check.instance.clone(),
            subject: check.subject.clone(),
            expected: check.expected.clone(),
            observed: check.observed.clone(),
            verdict: check.verdict,
            strength: check.strength,
            rule: check.rule.map(|rule| rule.id().to_owned()),
        }
    }
}

impl From<Journalled> for Operation {
    fn from(entry: Journalled) -> Self {
        let kind = entry.kind();
        let status = entry.status;
        let said = status.diagnostics.iter().filter_map(|it| it.message.lines().next());
        Self {
            started_at: status.submitted_at,
            actor: status.context.actor_id,
            kind,
            state: status.state,
            changed: status.changed_addresses.len(),
            said: said.take(3).map(str::to_owned).collect(),
        }
    }
}

impl Connection {
    fn of(blueprint: &Blueprint, probe: &Probe, check: &Check) -> Option<Self> {
        let nics = |name| blueprint.instances.get(name).into_iter().flat_map(|it| &it.nics);
        let far =
            nics(&probe.to).find(|it| it.address.is_some_and(|it| it.addr() == probe.target))?;
        let is_default = |gateway: std::net::IpAddr| gateway.is_ipv4() == probe.target.is_ipv4();
        let near = (nics(&probe.from).find(|it| it.network == far.network))
            .or_else(|| nics(&probe.from).find(|it| it.gateway.is_some_and(is_default)))?;
        let name = |switch| blueprint.networks.get(switch).map(|it| printable(&it.name));
        Some(Self {
            from: probe.from.clone(),
            from_switch: name(&near.network)?,
            to: probe.to.clone(),
            to_switch: name(&far.network)?,
            traffic: match probe.protocol {
                Protocol::Icmp => "icmp".to_owned(),
                protocol => format!("{protocol}/{}", probe.port),
            },
            should_pass: probe.expect == Expectation::Pass,
            observed: check.observed.clone(),
            verdict: check.verdict,
        })
    }
}
