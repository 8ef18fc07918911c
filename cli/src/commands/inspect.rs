//! `list`, `status`, `snapshot` and `operations`. They read the store, take no lock, and observe nothing.

use plumbline_contracts::RangeName;
use plumbline_contracts::operation::{State, Status};
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::{Error, Record, Runtime};
use serde_json::{Value, json};

use crate::failure::{DONE, Result};
use crate::settings::{Choice, Settings};
use crate::show::{self, table};
use crate::{app, terminal};

/// A range's record, with how it stands.
struct Standing {
    record: Record,
    state: &'static str,
    last: Option<Status>,
}

impl Standing {
    async fn of(runtime: &Runtime, record: Record) -> std::result::Result<Self, Error> {
        let last = runtime.store().journal(&record.name, 1).await?.pop().map(|entry| entry.status);
        let failed_a_check = record
            .verification
            .as_ref()
            .is_some_and(|verification| !verification.failed.is_empty());
        let state = match last.as_ref().map(|status| status.state) {
            Some(State::Running) if runtime.store().try_lock(&record.name).await?.is_none() => {
                "busy"
            }
            Some(State::Running) => "interrupted",
            _ if failed_a_check => "drifted",
            _ if !record.suspects.is_empty() => "suspect",
            _ if record.verification.is_none() => "unverified",
            _ => "verified",
        };
        Ok(Self { record, state, last })
    }

    fn backend(&self) -> String {
        let choice = Choice::recorded(&self.record.setup.settings);
        let mode = if choice.is_simulation() {
            "a simulation"
        } else {
            &self.record.setup.envelope.configuration().mode
        };
        format!("{} ({mode})", choice.name())
    }

    fn observed_at(&self) -> &str {
        self.record.verification.as_ref().map_or("never", |verification| &verification.at)
    }

    fn json(&self) -> Value {
        let Record { name, setup, revision, entered, suspects, verification, .. } = &self.record;
        json!({
            "range": name,
            "state": self.state,
            "backend": Choice::recorded(&setup.settings).name(),
            "envelope": setup.envelope.identity(),
            "revision": revision,
            "entered": entered,
            "suspects": suspects,
            "verification": verification,
        })
    }
}

pub(super) async fn list(settings: &Settings) -> Result<u8> {
    let mut ranges = Vec::new();
    if let Some(runtime) = app::existing_runtime(settings).await? {
        for record in runtime.store().ranges().await.map_err(Error::from)? {
            ranges.push(Standing::of(&runtime, record).await?);
        }
    }
    if settings.json {
        terminal::json(&ranges.iter().map(Standing::json).collect::<Vec<_>>())?;
    } else if ranges.is_empty() {
        terminal::tell(&format!("there is no range in {}", settings.state.display()));
    } else {
        let rows = ranges.iter().map(|r| {
            [r.record.name.to_string(), r.backend(), r.state.to_owned(), r.observed_at().to_owned()]
        });
        terminal::print(&table(["RANGE", "BACKEND", "STATE", "LAST OBSERVED"], rows))?;
    }
    Ok(DONE)
}

pub(super) async fn status(settings: &Settings, name: &RangeName) -> Result<u8> {
    let (runtime, record) = app::find(settings, name).await?;
    let accepted = runtime.accepted(name).await?;
    let (blueprint, standing) = (accepted.blueprint()?, Standing::of(&runtime, record).await?);
    if settings.json {
        let mut status = standing.json();
        status["instances"] = blueprint.instances.values().map(instance_json).collect();
        (status["notes"], status["last_operation"]) =
            (json!(blueprint.notes), json!(standing.last));
        return terminal::json(&status).map(|()| DONE);
    }
    let Standing { record, state, last } = &standing;
    let mut lines = vec![format!(
        "`{name}` on {}: {state}; last observed: {}",
        standing.backend(),
        standing.observed_at()
    )];
    lines.extend(
        last.iter().map(|last| format!("Last operation: {} at {}", last.state, last.updated_at)),
    );
    if !record.suspects.is_empty() {
        lines.push(format!(
            "Suspect: {}",
            show::some(&record.suspects.iter().map(show::resource).collect::<Vec<_>>())
        ));
    }
    lines.extend(record.entered.then(|| show::ENTERED.to_owned()));
    lines.push(format!("\nAs accepted; `plumbline verify {name}` observes it now:"));
    lines.push(table(
        ["INSTANCE", "BOOTS", "RAM", "CPUS", "ADDRESSES"],
        blueprint.instances.values().map(instance_row),
    ));
    lines.push(show::plan::notes(&blueprint.notes));
    terminal::print(&lines.join("\n")).map(|()| DONE)
}

fn instance_row(instance: &Instance) -> [String; 5] {
    let node = &instance.node;
    let boots = match &node.boot {
        Boot::Appliance => "appliance".to_owned(),
        Boot::Image { name, digest } => format!("{name} ({})", &digest.hex()[..12]),
    };
    let addresses: Vec<_> =
        instance.nics.iter().filter_map(|nic| Some(nic.address?.addr().to_string())).collect();
    [
        instance.name.to_string(),
        boots,
        format!("{} MiB", node.memory_mib),
        node.cpus.to_string(),
        addresses.join(", "),
    ]
}

fn instance_json(instance: &Instance) -> Value {
    let nics = instance
        .nics
        .iter()
        .map(|nic| json!({"network": nic.network, "mac": nic.mac, "address": nic.address}));
    json!({
        "name": instance.name,
        "hostname": instance.hostname,
        "node": instance.node.address,
        "image": instance.node.boot.digest(),
        "memory_mib": instance.node.memory_mib,
        "cpus": instance.node.cpus,
        "nics": nics.collect::<Vec<_>>(),
    })
}

pub(super) async fn snapshot(settings: &Settings, name: &RangeName) -> Result<u8> {
    let (runtime, _) = app::find(settings, name).await?;
    terminal::json(&runtime.accepted(name).await?.stored().snapshot).map(|()| DONE)
}

pub(super) async fn operations(settings: &Settings, name: &RangeName, limit: u32) -> Result<u8> {
    let runtime =
        app::existing_runtime(settings).await?.ok_or_else(|| app::no_such_range(settings, name))?;
    let journal = runtime.store().journal(name, limit.max(1)).await.map_err(Error::from)?;
    if journal.is_empty() {
        return Err(app::no_such_range(settings, name));
    }
    if settings.json {
        let entries = journal.iter().map(|e| json!({"receipt": e.status.receipt(), "status": e.status, "partial_snapshot": e.partial}));
        return terminal::json(&entries.collect::<Vec<_>>()).map(|()| DONE);
    }
    let rows = journal.iter().map(|entry| {
        let Status { submitted_at, domain, state, changed_addresses, diagnostics, .. } =
            &entry.status;
        let error = diagnostics
            .iter()
            .find(|diagnostic| diagnostic.is_error())
            .and_then(|error| error.message.lines().next());
        [
            submitted_at.clone(),
            domain.to_string(),
            state.to_string(),
            changed_addresses.len().to_string(),
            error.unwrap_or_default().to_owned(),
        ]
    });
    terminal::print(&table(["STARTED", "DOMAIN", "STATE", "CHANGED", "CAUSE"], rows)).map(|()| DONE)
}
