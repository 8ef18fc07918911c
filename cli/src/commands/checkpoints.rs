//! `checkpoint`, `reset` and `fork`.

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::CheckpointName;
use plumbline_service::request::{ForkRequest, ResetTo};
use serde_json::json;

use crate::args::Detail;
use crate::failure::Result;
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::show::report::differences;
use crate::{app, show};

pub(super) async fn take(
    settings: &Settings,
    range: &RangeName,
    name: Option<CheckpointName>,
    as_is: bool,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let outcome = Watcher::watch(async |monitor| {
        if as_is {
            service.checkpoint_as_is(range, name.as_ref(), monitor).await
        } else {
            service.checkpoint(range, name.as_ref(), monitor).await
        }
    })
    .await?;
    let name = name.unwrap_or_default();
    let done = format!("is saved as the checkpoint `{name}`{}", differences(&outcome));
    show::done(settings, &outcome, &show::report::text(&outcome, &done, Detail::default()))
}

pub(super) async fn reset(
    settings: &Settings,
    range: &RangeName,
    instance: Option<&InstanceName>,
    to: &ResetTo,
    detail: Detail,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let outcome = Watcher::watch(async |monitor| match instance {
        Some(instance) => service.reset_instance(range, instance, to, monitor).await,
        None => service.reset(range, to, monitor).await,
    })
    .await?;
    let done = match (instance, &outcome.checkpoint) {
        (None, Some(name)) if outcome.restored_as_is => format!("matches the checkpoint `{name}`"),
        (None, Some(name)) => format!("is reset to the checkpoint `{name}`"),
        (None, None) => "is rebuilt from its plan".to_owned(),
        (Some(instance), Some(name)) => format!("has {instance} reset to the checkpoint `{name}`"),
        (Some(instance), None) => format!("has {instance} rebuilt from its plan"),
    };
    let done = done + &differences(&outcome);
    show::done(settings, &outcome, &show::report::text(&outcome, &done, detail))
}

pub(super) async fn fork(
    settings: &Settings,
    range: &RangeName,
    request: &ForkRequest,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let forked =
        Watcher::watch(async |monitor| service.fork(range, request, monitor).await).await?;
    show::forked(settings, &forked)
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
            match &checkpoint.outdated {
                Some(why) => format!("outdated: {why}"),
                None if checkpoint.as_is => {
                    let differences =
                        show::count(checkpoint.drift.differences().len(), "difference");
                    format!("usable; saved as it was, with {differences} from the plan")
                }
                None => "usable".to_owned(),
            },
        ]
    })
}
