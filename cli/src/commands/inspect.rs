//! `list`, `status`, `snapshot` and `operations`. They read the store, take no lock, and observe nothing.

use plumbline_contracts::RangeName;
use plumbline_control_plane::view::{OperationView, RangeView, StatusView};
use plumbline_runtime::Error;

use crate::failure::{DONE, Result};
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn list(settings: &Settings) -> Result<u8> {
    let mut ranges = Vec::new();
    if let Some(runtime) = app::existing_runtime(settings).await? {
        for record in runtime.store().ranges().await.map_err(Error::from)? {
            ranges.push(RangeView::of(&runtime, record).await?);
        }
    }
    show::range::list(settings, &ranges).map(|()| DONE)
}

pub(super) async fn status(settings: &Settings, name: &RangeName) -> Result<u8> {
    let (runtime, _) = app::find(settings, name).await?;
    show::range::status(settings, &StatusView::of(&runtime, name).await?).map(|()| DONE)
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
    let journal: Vec<_> = journal.into_iter().map(OperationView::from).collect();
    show::range::operations(settings, &journal).map(|()| DONE)
}
