//! Ranges, classes and seats in a browser. A page itself holds nothing: it is given a token, and calls the API with it.
//!
//! No cookie is ever set, so another site cannot make a browser call on a token's behalf.

use axum::body::Bytes;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{Html, IntoResponse, Redirect, Response};
use plumbline_service::{Error, ErrorKind, Operations};

use crate::api::Event;
use crate::server::call::{Answer, Call, json};

pub(crate) const HTML: &str = "text/html";

/// xterm.js and the report both write styles.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// What is served under `/ui/`, beside xterm.js.
const FILES: [(&str, &str); 8] = [
    ("class", include_str!("class.html")),
    ("seat", include_str!("seat.html")),
    ("style.css", include_str!("style.css")),
    ("common.js", include_str!("common.js")),
    ("terminal.js", include_str!("terminal.js")),
    ("ranges.js", include_str!("ranges.js")),
    ("class.js", include_str!("class.js")),
    ("seat.js", include_str!("seat.js")),
];

pub(crate) async fn root(_: Call) -> Answer {
    Ok(Redirect::to("ui").into_response())
}

pub(crate) async fn page(_: Call) -> Answer {
    Ok(served("ranges", include_str!("ranges.html").into()))
}

pub(crate) async fn file(call: Call) -> Answer {
    let name = call.parameter("file");
    let own = FILES.iter().find(|(known, _)| *known == name).map(|(_, text)| Bytes::from(*text));
    let found = own.or_else(|| call.shared.xterm.file(name));
    let missing = || Error::new(ErrorKind::NotFound, "no such page; see /ui");
    Ok(served(name, found.ok_or_else(missing)?))
}

fn served(name: &str, body: Bytes) -> Response {
    let media = match name.rsplit_once('.') {
        None => "text/html; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some(_) => "text/javascript; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, media),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body).into_response()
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
