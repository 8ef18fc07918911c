//! `digest`, `manifest`, `envelope` and `check-contract`. They need no store and no privilege.

use std::path::{Path, PathBuf};

use plumbline_contracts::Contract;
use plumbline_runtime::Error;
use plumbline_service::Reads;
use serde_json::json;

use crate::failure::{DONE, Failure, Result};
use crate::settings::Settings;
use crate::{app, input, show, terminal};

pub(super) fn digest(settings: &Settings, file: &Path) -> Result<u8> {
    let plan = input::plans(&input::read_bytes(file)?)?.first;
    let digest = plan.runtime_digest().map_err(Error::from)?;
    let content = plan.content_digest().map_err(Error::from)?;
    let name = format!("{}_plan_digest", plan.domain);
    show::done(settings, &json!({"runtime_plan_digest": digest, name: content}), digest.as_str())
}

pub(super) async fn manifest(settings: &Settings, for_raes_cli: bool) -> Result<u8> {
    let manifest = match app::server(settings)? {
        Some(server) => server.manifest(None).await?,
        None => settings.choose(None).bind(&settings.state)?.backend().manifest(),
    };
    terminal::json(&if for_raes_cli { manifest.without_envelope() } else { manifest })
        .map(|()| DONE)
}

pub(super) async fn envelope(settings: &Settings) -> Result<u8> {
    let envelope = match app::server(settings)? {
        Some(server) => server.envelope(None).await?,
        None => settings.choose(None).bind(&settings.state)?.backend().envelope().clone(),
    };
    terminal::json(&envelope).map(|()| DONE)
}

pub(super) fn openapi() -> Result<u8> {
    terminal::json(&plumbline_control_plane::openapi()).map(|()| DONE)
}

pub(super) fn check(contract: Contract, files: &[PathBuf]) -> Result<u8> {
    let mut status = DONE;
    for file in files {
        match contract.check(&input::read_bytes(file)?) {
            Ok(()) => terminal::print(&format!("{}: a valid {contract}", file.display()))?,
            Err(error) => {
                let reason = format!("{}: not a valid {contract}: {error}", file.display());
                status = show::failure(Failure::usage(reason), false);
            }
        }
    }
    Ok(status)
}
