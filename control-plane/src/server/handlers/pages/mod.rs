//! Ranges in a browser. The page itself holds nothing: it asks for a token, and calls the API with it.
//!
//! No cookie is ever set, so another site cannot make a browser call on a token's behalf.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::{Html, IntoResponse};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_service::Operations;
use sha2::{Digest, Sha256};

use crate::api::Event;
use crate::server::call::{Answer, Call, json};

pub(crate) const HTML: &str = "text/html";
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

pub(crate) async fn page(_: Call) -> Answer {
    Ok(([(header::CONTENT_SECURITY_POLICY, POLICY.as_str())], Html(PAGE.as_str())).into_response())
}

pub(crate) async fn report(call: Call) -> Answer {
    call.require_nothing().await?;
    call.run(async |call| {
        let report = call.service.report(&call.range, &call.monitor).await?;
        if call.lists("accept", HTML) {
            Ok(Html(report.html()).into_response())
        } else {
            json(report)
        }
    })
    .await
}

/// What the work in hand has said so far, whoever asked for it.
pub(crate) async fn progress(call: Call) -> Answer {
    let mut said = Vec::new();
    for job in call.shared.pending.of(&call.range) {
        said.extend(job.events.borrow().iter().filter_map(|event| match event {
            Event::Progress(progress) => Some(progress.clone()),
            _ => None,
        }));
    }
    json(said)
}
