//! `stop` and `start`.

use crate::args::{Detail, RangeOrMachine};
use crate::failure::{DONE, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show};

pub(super) async fn stop(settings: &Settings, target: &RangeOrMachine) -> Result<u8> {
    let service = app::service(settings).await?;
    let instance = target.instance.as_ref();
    let outcome =
        Watcher::watch(async |monitor| service.stop(&target.range, instance, monitor).await)
            .await?;
    show::report::applied(settings, &outcome, Detail::default()).map(|()| DONE)
}

pub(super) async fn start(settings: &Settings, target: &RangeOrMachine) -> Result<u8> {
    let service = app::service(settings).await?;
    let instance = target.instance.as_ref();
    let outcome =
        Watcher::watch(async |monitor| service.start(&target.range, instance, monitor).await)
            .await?;
    show::report::applied(settings, &outcome, Detail::default()).map(|()| DONE)
}
