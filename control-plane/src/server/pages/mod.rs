//! Ranges in a browser. The page itself holds nothing: it asks for a token, and calls the API with it.
//!
//! No cookie is ever set, so another site cannot make a browser call on a token's behalf.

use std::sync::LazyLock;

use axum::Json;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_report::Report;
use plumbline_runtime::Error;
use sha2::{Digest, Sha256};

use super::call::{Call, apart};
use super::rejection::Answer;
use crate::api::Event;

pub(super) const HTML: &str = "text/html";
const SCRIPT: &str = include_str!("script.js");

static PAGE: LazyLock<String> = LazyLock::new(|| {
    include_str!("page.html").replace("<script></script>", &format!("<script>{SCRIPT}</script>"))
});

static POLICY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        STANDARD.encode(Sha256::digest(SCRIPT))
    )
});

pub(super) async fn page(_: Call) -> Answer {
    Ok(([(header::CONTENT_SECURITY_POLICY, POLICY.as_str())], Html(PAGE.as_str())).into_response())
}

pub(super) async fn report(call: Call) -> Answer {
    call.no_body().await?;
    apart(async move || {
        let report = call.locked(async |range| {
            let record = range.record().ok_or_else(|| Error::NoSuchRange(call.range.clone()))?;
            let binding = call.binding(Some(record))?;
            Ok(Report::observe(call.runtime(), range, &binding).await?)
        });
        let report = report.await?;
        Ok(if call.lists("accept", HTML) {
            Html(report.html()).into_response()
        } else {
            Json(report).into_response()
        })
    })
    .await
}

/// What the work in hand has said so far, whoever asked for it.
pub(super) async fn progress(call: Call) -> Answer {
    let mut said = Vec::new();
    for work in call.shared.pending.of(&call.range) {
        said.extend(work.events.borrow().iter().filter_map(|event| match event {
            Event::Progress(progress) => Some(progress.clone()),
            _ => None,
        }));
    }
    Ok(Json(said).into_response())
}
