//! `checkpoint` and `reset`.

use plumbline_contracts::RangeName;
use plumbline_runtime::CheckpointName;
use plumbline_service::request::ResetTo;
use serde_json::json;

use crate::args::Detail;
use crate::failure::Result;
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show};

pub(super) async fn take(
    settings: &Settings,
    range: &RangeName,
    name: Option<CheckpointName>,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let outcome =
        Watcher::watch(async |monitor| service.checkpoint(range, name.as_ref(), monitor).await)
            .await?;
    let done = format!("is saved as the checkpoint `{}`", name.unwrap_or_default());
    show::done(settings, &outcome, &show::report::text(&outcome, &done, Detail::default()))
}

pub(super) async fn reset(
    settings: &Settings,
    range: &RangeName,
    to: &ResetTo,
    detail: Detail,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let outcome = Watcher::watch(async |monitor| service.reset(range, to, monitor).await).await?;
    let done = match &outcome.checkpoint {
        Some(name) => format!("is reset to the checkpoint `{name}`"),
        None => "is rebuilt from its plan".to_owned(),
    };
    show::done(settings, &outcome, &show::report::text(&outcome, &done, detail))
}

pub(super) async fn delete(
    settings: &Settings,
    range: &RangeName,
    name: Option<CheckpointName>,
) -> Result<u8> {
    let service = app::service(settings).await?;
    service.delete_checkpoint(range, name.as_ref(), &Watcher::new().monitor).await?;
    let name = name.unwrap_or_default();
    let text = format!("the checkpoint `{name}` of `{range}` is deleted");
    show::done(settings, &json!({"ok": true, "range": range, "checkpoint": name}), &text)
}

pub(super) async fn list(settings: &Settings, range: &RangeName) -> Result<u8> {
    let checkpoints = app::service(settings).await?.checkpoints(range).await?;
    let if_none = format!("`{range}` has no checkpoint");
    let header = ["CHECKPOINT", "TAKEN", "ENTERED", "STATE"];
    show::list(settings, &checkpoints, &if_none, header, |checkpoint| {
        [
            checkpoint.name.to_string(),
            checkpoint.taken_at.clone(),
            if checkpoint.entered { "yes" } else { "no" }.to_owned(),
            checkpoint
                .outdated
                .as_ref()
                .map_or("usable".to_owned(), |why| format!("outdated: {why}")),
        ]
    })
}
