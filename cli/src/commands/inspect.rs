//! `list`, `status`, `snapshot`, `operations` and `audit`. They read the store, and observe nothing.

use plumbline_contracts::RangeName;

use crate::failure::{DONE, Result};
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn list(settings: &Settings) -> Result<u8> {
    let ranges = app::service(settings).await?.ranges().await?;
    show::range::list(settings, &ranges)
}

pub(super) async fn status(settings: &Settings, range: &RangeName) -> Result<u8> {
    let status = app::service(settings).await?.status(range).await?;
    show::range::status(settings, &status)
}

pub(super) async fn snapshot(settings: &Settings, range: &RangeName) -> Result<u8> {
    terminal::json(&app::service(settings).await?.snapshot(range).await?).map(|()| DONE)
}

pub(super) async fn operations(settings: &Settings, range: &RangeName, limit: u32) -> Result<u8> {
    let journal = app::service(settings).await?.operations(range, limit.max(1)).await?;
    if journal.is_empty() {
        return Err(plumbline_runtime::Error::NoSuchRange(range.clone()).into());
    }
    show::range::operations(settings, &journal)
}

pub(super) async fn audit(
    settings: &Settings,
    range: Option<&RangeName>,
    limit: u32,
) -> Result<u8> {
    let entries = app::service(settings).await?.audit(range, limit.max(1)).await?;
    show::range::audit(settings, &entries)
}
