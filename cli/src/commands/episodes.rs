//! `checkpoint` and `reset`.

use clap::Subcommand;
use plumbline_contracts::RangeName;
use plumbline_control_plane::view::Outcome;
use plumbline_runtime::{Checkpoint, CheckpointName};
use serde_json::json;

use super::lifecycle::open;
use crate::args::Detail;
use crate::failure::{DONE, Result};
use crate::settings::Settings;
use crate::{app, show, terminal};

#[derive(Debug, Subcommand)]
pub(crate) enum Episodes {
    /// Save a whole range as it is now, to be reset to later
    Checkpoint {
        /// The range
        range: RangeName,
        /// The checkpoint; one that has this name is replaced [default: default]
        name: Option<CheckpointName>,
        /// List the range's checkpoints, and take none
        #[arg(long, conflicts_with_all = ["name", "delete"])]
        list: bool,
        /// Delete the checkpoint
        #[arg(long)]
        delete: bool,
    },
    /// Bring a range back to a checkpoint, and verify it
    Reset {
        /// The range
        range: RangeName,
        /// The checkpoint [default: default, or if the range has no checkpoint at all, a rebuild]
        name: Option<CheckpointName>,
        /// Build the range again from its plan, on new disks
        #[arg(long, conflicts_with = "name")]
        rebuild: bool,
        #[command(flatten)]
        detail: Detail,
    },
}

pub(super) async fn run(settings: &Settings, command: Episodes) -> Result<u8> {
    match command {
        Episodes::Checkpoint { range, list: true, .. } => {
            show_list(settings, &range, &app::find(settings, &range).await?.1.checkpoints)?;
        }
        Episodes::Checkpoint { range: of, name, delete: true, .. } => {
            let (mut range, binding, _watcher) = open(settings, &of).await?;
            range.forget_checkpoint(&binding, name.as_ref()).await?;
            show_deleted(settings, &of, &name.unwrap_or_default())?;
        }
        Episodes::Checkpoint { range, name, .. } => {
            let (mut range, binding, watcher) = open(settings, &range).await?;
            watcher.catch_signals();
            let admitted = range.checkpoint(&binding, name.as_ref()).await?;
            watcher.clear();
            let outcome = Outcome::applied(&range, &binding, &admitted)?;
            show_taken(settings, &outcome, &name.unwrap_or_default())?;
        }
        Episodes::Reset { range, name, rebuild, detail } => {
            let (mut range, binding, watcher) = open(settings, &range).await?;
            watcher.catch_signals();
            let reset = if rebuild {
                range.rebuild(&binding).await?
            } else {
                range.reset(&binding, name.as_ref()).await?
            };
            watcher.clear();
            let outcome = Outcome::applied(&range, &binding, &reset.admitted)?;
            show_reset(settings, &outcome, reset.checkpoint.as_ref().map(|it| &it.name), detail)?;
        }
    }
    Ok(DONE)
}

pub(super) fn show_taken(
    settings: &Settings,
    outcome: &Outcome,
    name: &CheckpointName,
) -> Result<()> {
    let done = format!("is saved as the checkpoint `{name}`");
    show_outcome(settings, outcome, Some(name), &done, Detail::default())
}

/// `checkpoint` is the one that the range was reset to, unless it was rebuilt.
pub(super) fn show_reset(
    settings: &Settings,
    outcome: &Outcome,
    checkpoint: Option<&CheckpointName>,
    detail: Detail,
) -> Result<()> {
    let done = checkpoint.map_or("is rebuilt from its plan".to_owned(), |it| {
        format!("is reset to the checkpoint `{it}`")
    });
    show_outcome(settings, outcome, checkpoint, &done, detail)
}

fn show_outcome(
    settings: &Settings,
    outcome: &Outcome,
    checkpoint: Option<&CheckpointName>,
    done: &str,
    detail: Detail,
) -> Result<()> {
    let Outcome { ok, range, revision, simulation, entered, not_executed, checks, .. } = outcome;
    if settings.json {
        return terminal::json(&json!({
            "ok": ok,
            "range": range,
            "checkpoint": checkpoint,
            "revision": revision,
            "simulation": simulation,
            "entered": entered,
            "not_executed": not_executed,
            "checks": checks,
        }));
    }
    terminal::print(&show::report::text(outcome, done, detail))
}

pub(super) fn show_deleted(
    settings: &Settings,
    range: &RangeName,
    name: &CheckpointName,
) -> Result<()> {
    if settings.json {
        return terminal::json(&json!({"ok": true, "range": range, "checkpoint": name}));
    }
    terminal::print(&format!("the checkpoint `{name}` of `{range}` is deleted"))
}

pub(super) fn show_list(
    settings: &Settings,
    range: &RangeName,
    checkpoints: &[Checkpoint],
) -> Result<()> {
    if settings.json {
        return terminal::json(&checkpoints);
    }
    if checkpoints.is_empty() {
        terminal::tell(&format!("`{range}` has no checkpoint"));
        return Ok(());
    }
    let rows = checkpoints.iter().map(|checkpoint| {
        [
            checkpoint.name.to_string(),
            checkpoint.taken_at.clone(),
            if checkpoint.entered { "yes" } else { "no" }.to_owned(),
            checkpoint
                .outdated
                .as_ref()
                .map_or("usable".to_owned(), |why| format!("outdated: {why}")),
        ]
    });
    terminal::print(&show::table(["CHECKPOINT", "TAKEN", "ENTERED", "STATE"], rows))
}
