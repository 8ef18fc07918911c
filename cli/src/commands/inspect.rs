//! `list`, `status`, `snapshot`, `briefing`, `operations` and `audit`. They read the store, and observe nothing.

use plumbline_contracts::{RangeName, printable};

use crate::failure::{DONE, Failure, Result};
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

pub(super) async fn briefing(
    settings: &Settings,
    range: &RangeName,
    name: Option<String>,
) -> Result<u8> {
    let mut briefings = app::service(settings).await?.briefings(range).await?;
    if briefings.is_empty() {
        return Err(Failure::failed(format!("`{range}` has no team or agent to brief")));
    }
    if let Some(name) = name {
        let known: Vec<_> = briefings.iter().map(|it| it.name.clone()).collect();
        briefings.retain(|briefing| briefing.name == name);
        if briefings.is_empty() {
            let known = show::some(&known);
            let message = format!("there is no team or agent `{name}`; the range has {known}");
            return Err(Failure::failed(printable(&message)));
        }
    }
    let texts: Vec<_> = briefings.iter().map(show::briefing::whole).collect();
    show::done(settings, &briefings, &texts.join("\n"))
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
