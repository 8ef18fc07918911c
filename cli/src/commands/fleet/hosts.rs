//! `hosts` and `move-store`. Like `token`, they work on the database itself.

use plumbline_runtime::{AuditEntry, Error, ServerStore};
use plumbline_store::{Host, SqlStore};
use serde_json::json;

use crate::args::Hosts;
use crate::failure::{DONE, Result};
use crate::settings::Settings;
use crate::show::{count, some, table};
use crate::terminal;

pub(in crate::commands) async fn run(settings: &Settings, command: Hosts) -> Result<u8> {
    let store = SqlStore::oversee(settings.postgres()?).await.map_err(Error::from)?;
    let audit = async |action: &str, host: &str| {
        let mut entry = AuditEntry::new(&crate::user::actor(), action, None);
        entry.reason = plumbline_contracts::printable(host);
        store.note(&entry).await.map_err(Error::from)
    };
    match command {
        Hosts::List => match &store.hosts().await.map_err(Error::from)?[..] {
            hosts if settings.json => terminal::json(&hosts)?,
            [] => terminal::tell("there is no host; `plumbline worker` makes one"),
            hosts => {
                let header = ["HOST", "STATE", "RANGES", "RAM USED (MiB)", "ENVELOPE", "IMAGES"];
                terminal::print(&table(header, hosts.iter().map(row)))?;
            }
        },
        Hosts::Drain { host, undo } => {
            audit(if undo { "undrain_host" } else { "drain_host" }, &host).await?;
            store.drain(&host, !undo).await.map_err(Error::from)?;
            if settings.json {
                terminal::json(&json!({"ok": true, "host": host, "draining": !undo}))?;
            } else if undo {
                terminal::print(&format!("`{host}` takes new ranges again."))?;
            } else {
                terminal::print(&format!("`{host}` takes no new range. Those that it has stay."))?;
            }
        }
        Hosts::Abandon { host, yes } => {
            terminal::confirm(&format!("give up every range on `{host}`, with its disks"), yes)?;
            audit("abandon_host", &host).await?;
            let ranges =
                store.abandon(&host, &plumbline_runtime::now()).await.map_err(Error::from)?;
            if settings.json {
                terminal::json(&json!({"ok": true, "host": host, "ranges": ranges}))?;
            } else {
                let names: String = ranges.iter().map(|range| format!("\n{range}")).collect();
                let ranges = count(ranges.len(), "range");
                terminal::print(&format!("Gave up {ranges}; `apply` builds one anew.{names}"))?;
            }
        }
    }
    Ok(DONE)
}

fn row(host: &Host) -> [String; 6] {
    let state = match (host.reachable, host.draining) {
        (false, _) => "unreachable",
        (true, true) => "draining",
        (true, false) => "ready",
    };
    [
        host.report.name.clone(),
        state.to_owned(),
        host.ranges.len().to_string(),
        format!("{} of {}", host.used_mib, host.report.memory_mib),
        host.report.envelope.envelope_id.clone(),
        some(&host.report.images.keys().cloned().collect::<Vec<_>>()),
    ]
}

pub(in crate::commands) async fn move_store(settings: &Settings) -> Result<u8> {
    let moved =
        SqlStore::move_in(settings.postgres()?, &settings.state).await.map_err(Error::from)?;
    if settings.json {
        terminal::json(&json!({"ok": true, "ranges": moved.ranges, "kept_at": moved.kept_at}))?;
    } else {
        terminal::print(&format!(
            "Moved the store, with {}. Pass `--database` from now on; {} can be removed.",
            count(moved.ranges, "range"),
            moved.kept_at.display()
        ))?;
    }
    Ok(DONE)
}
