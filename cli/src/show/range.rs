//! What the store says of ranges: `list`, `status`, `operations` and `audit`.

use plumbline_contracts::operation::Status;
use plumbline_runtime::AuditEntry;
use plumbline_service::view::{InstanceView, OperationView, RangeView, Standing, StatusView};

use super::report::{stopped, workloads};
use super::{ENTERED, done, not_executed, plan, ports, resource, some, table};
use crate::failure::Result;
use crate::settings::Settings;

pub(crate) fn list(settings: &Settings, ranges: &[RangeView]) -> Result<u8> {
    let if_none = format!("there is no range {}", settings.place());
    super::list(settings, ranges, &if_none, ["RANGE", "BACKEND", "STATE", "LAST OBSERVED"], |it| {
        [it.range.to_string(), backend(it), state(it), observed_at(it).to_owned()]
    })
}

pub(crate) fn status(settings: &Settings, status: &StatusView) -> Result<u8> {
    let StatusView { range, instances, notes, .. } = status;
    let RangeView { range: name, state, suspects, last_operation: last, .. } = range;
    let mut lines = vec![format!(
        "`{name}` on {}: {state}; last observed: {}",
        backend(range),
        observed_at(range)
    )];
    lines.extend(
        last.iter().map(|last| format!("Last operation: {} at {}", last.state, last.updated_at)),
    );
    lines.extend(range.fork_of.iter().map(|parent| format!("A fork of {parent}")));
    lines.extend(stopped(&range.stopped));
    if !suspects.is_empty() {
        lines
            .push(format!("Suspect: {}", some(&suspects.iter().map(resource).collect::<Vec<_>>())));
    }
    lines.extend(not_executed(&range.not_executed));
    if range.entered {
        lines.push(ENTERED.to_owned());
    }
    lines.push(format!("\nAs last recorded; `plumbline verify {name}` checks it now:"));
    lines.push(table(
        ["INSTANCE", "BOOTS", "RAM", "CPUS", "ADDRESSES"],
        instances.iter().map(instance_row),
    ));
    lines.extend(range.verification.as_ref().and_then(|it| workloads(&it.workloads)));
    lines.push(ports::published(settings.server.is_some(), &status.ports) + &plan::notes(notes));
    done(settings, status, &lines.join("\n"))
}

pub(crate) fn operations(settings: &Settings, journal: &[OperationView]) -> Result<u8> {
    let rows = journal.iter().map(|entry| {
        let Status { submitted_at, state, changed_addresses, diagnostics, .. } = &entry.status;
        let error = diagnostics
            .iter()
            .find(|diagnostic| diagnostic.is_error())
            .and_then(|error| error.message.lines().next());
        [
            submitted_at.clone(),
            entry.kind.clone(),
            state.to_string(),
            changed_addresses.len().to_string(),
            error.unwrap_or_default().to_owned(),
        ]
    });
    done(settings, &journal, &table(["STARTED", "KIND", "STATE", "CHANGED", "CAUSE"], rows))
}

fn state(range: &RangeView) -> String {
    if range.stopped.is_empty() || range.state == Standing::Stopped {
        return range.state.to_string();
    }
    format!("{}, {} stopped", range.state, range.stopped.len())
}

fn backend(range: &RangeView) -> String {
    format!("{} ({})", range.backend, if range.simulation { "a simulation" } else { &range.mode })
}

fn observed_at(range: &RangeView) -> &str {
    range.verification.as_ref().map_or("never", |verification| &verification.at)
}

fn instance_row(instance: &InstanceView) -> [String; 5] {
    let boots = match (&instance.image_name, &instance.image) {
        (Some(name), Some(digest)) => format!("{name} ({})", &digest.hex()[..12]),
        _ => "appliance".to_owned(),
    };
    let addresses: Vec<_> =
        instance.nics.iter().filter_map(|nic| nic.address.as_ref()?.split('/').next()).collect();
    [
        instance.name.to_string(),
        boots,
        format!("{} MiB", instance.memory_mib),
        instance.cpus.to_string(),
        addresses.join(", "),
    ]
}

pub(crate) fn audit(settings: &Settings, entries: &[AuditEntry]) -> Result<u8> {
    let if_none = format!("the audit log {} has no such entry", settings.place());
    let header = ["WHEN", "WHO", "WHAT", "RANGE", "ANSWER", "DETAIL"];
    super::list(settings, entries, &if_none, header, |entry| {
        [
            entry.timestamp.as_str(),
            &entry.identity,
            &entry.action,
            entry.target.trim_start_matches("target:"),
            if entry.allowed { "allowed" } else { "DENIED" },
            &entry.reason,
        ]
        .map(str::to_owned)
    })
}
