//! `hosts` and `move-store`. Like `token`, they work on the database itself.

use plumbline_runtime::{AuditEntry, Error, ServerStore};
use plumbline_store::{Host, SqlStore};
use serde_json::json;

use crate::args::Hosts;
use crate::failure::Result;
use crate::settings::Settings;
use crate::show::{self, count, some};
use crate::terminal;

pub(in crate::commands) async fn run(settings: &Settings, command: Hosts) -> Result<u8> {
    let store = SqlStore::oversee(settings.postgres()?).await.map_err(Error::from)?;
    let audit = async |action: &str, host: &str| {
        let mut entry = AuditEntry::new(&crate::user::actor(), action, None);
        entry.reason = plumbline_contracts::printable(host);
        store.note(&entry).await.map_err(Error::from)
    };
    match command {
        Hosts::List => {
            let hosts = store.hosts().await.map_err(Error::from)?;
            let header = ["HOST", "STATE", "RANGES", "RAM USED (MiB)", "ENVELOPE", "IMAGES"];
            let if_none = "there is no host; `plumbline worker` makes one";
            show::list(settings, &hosts, if_none, header, row)
        }
        Hosts::Drain { host, undo } => {
            audit(if undo { "undrain_host" } else { "drain_host" }, &host).await?;
            store.drain(&host, !undo).await.map_err(Error::from)?;
            let text = if undo {
                format!("`{host}` takes new ranges again.")
            } else {
                format!("`{host}` takes no new range. Those that it has stay.")
            };
            show::done(settings, &json!({"ok": true, "host": host, "draining": !undo}), &text)
        }
        Hosts::Abandon { host, yes } => {
            terminal::confirm(&format!("give up every range on `{host}`, with its disks"), yes)?;
            audit("abandon_host", &host).await?;
            let ranges =
                store.abandon(&host, &plumbline_runtime::now()).await.map_err(Error::from)?;
            let names: String = ranges.iter().map(|range| format!("\n{range}")).collect();
            let total = count(ranges.len(), "range");
            let text = format!("Gave up {total}; `apply` builds one anew.{names}");
            show::done(settings, &json!({"ok": true, "host": host, "ranges": ranges}), &text)
        }
    }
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
    let text = format!(
        "Moved the store, with {}. Pass `--database` from now on; {} can be removed.",
        count(moved.ranges, "range"),
        moved.kept_at.display()
    );
    let answer = json!({"ok": true, "ranges": moved.ranges, "kept_at": moved.kept_at});
    show::done(settings, &answer, &text)
}
