//! `audit --trim-before`: the one way in which entries leave the audit log.

use jiff::civil::Date;
use plumbline_runtime::Error;
use serde_json::json;

use crate::failure::{DONE, Failure, Result};
use crate::settings::Settings;
use crate::{app, terminal, user};

pub(super) async fn trim(settings: &Settings, day: Date, yes: bool) -> Result<u8> {
    let place = settings.place();
    let runtime = app::existing_runtime(settings).await?;
    let runtime =
        runtime.ok_or_else(|| Failure::failed(format!("there is no audit log {place}")))?;
    terminal::confirm(&format!("delete the audit log's entries from before {day} {place}"), yes)?;
    let deleted = runtime.store().trim_audit(day, &user::actor()).await.map_err(Error::from)?;
    if settings.json {
        terminal::json(&json!({"ok": true, "deleted": deleted}))?;
    } else {
        terminal::print(&format!("entries deleted: {deleted}"))?;
    }
    Ok(DONE)
}
