//! Seats' links, which are printed once.

use plumbline_contracts::RangeName;
use plumbline_runtime::Seat;
use plumbline_service::Service;
use plumbline_service::request::LinkRequest;
use serde::Serialize;
use serde_json::json;

use super::Class;
use crate::args::{Links, Serve};
use crate::failure::{DONE, Failure, Result};
use crate::roster::RosterEntry;
use crate::settings::Settings;
use crate::show::csv;
use crate::terminal;

/// A row for each student, so that a mail merge reaches every member of a team.
#[derive(Clone, Serialize)]
pub(super) struct LinkRow {
    name: String,
    id: Option<String>,
    team: Option<String>,
    range: RangeName,
    link: String,
}

impl LinkRow {
    fn all_of(holder: &RosterEntry, range: &RangeName, link: &str) -> Vec<Self> {
        let row = |student: &RosterEntry, team: Option<&RosterEntry>| Self {
            name: student.name.clone(),
            id: student.id.clone(),
            team: team.map(|team| team.name.clone()),
            range: range.clone(),
            link: link.to_owned(),
        };
        if holder.members.is_empty() {
            return vec![row(holder, None)];
        }
        holder.members.iter().map(|member| row(member, Some(holder))).collect()
    }
}

/// What each link starts with.
fn base(settings: &Settings, links: &Links) -> String {
    let url = links.url.clone().or(settings.server.clone()).unwrap_or_else(|| {
        let url = format!("http://{}", Serve::LISTEN);
        terminal::tell(&format!(
            "the links lead to {url}, where `plumbline serve` listens by default; \
             for other computers, put the server's address in its place"
        ));
        url
    });
    format!("{}/ui/seat#", url.trim_end_matches('/'))
}

/// Makes a link for each of `seats`, and prints those that were made, whatever else has failed.
pub(super) async fn hand_out(
    settings: &Settings,
    service: &dyn Service,
    seats: impl IntoIterator<Item = (&Seat, &RosterEntry)>,
    links: &Links,
    earlier_failure: Option<String>,
) -> Result<u8> {
    let base = base(settings, links);
    let mut rows = Vec::new();
    let mut failures = Vec::from_iter(earlier_failure);
    for (Seat { range, .. }, holder) in seats {
        let mut request = LinkRequest::default();
        request.expires_at = links.expires;
        match service.create_link(range, request).await.map_err(Failure::from) {
            Ok(link) => {
                rows.extend(LinkRow::all_of(holder, range, &format!("{base}{}", link.token)))
            }
            Err(error) => failures.push(format!("{range} got no link: {}", error.text())),
        }
    }
    show(settings, &rows, (!failures.is_empty()).then(|| failures.join("\n")))
}

pub(super) async fn renew(settings: &Settings, class: &Class, links: &Links) -> Result<u8> {
    let holder = |seat: &Seat| RosterEntry {
        name: seat.name.clone(),
        id: seat.id.clone(),
        members: Vec::new(),
    };
    let holders: Vec<_> = class.seats.iter().map(holder).collect();
    hand_out(settings, &*class.service, class.seats.iter().zip(&holders), links, None).await
}

pub(super) fn show(settings: &Settings, rows: &[LinkRow], failure: Option<String>) -> Result<u8> {
    if settings.json {
        terminal::json(&json!({"ok": failure.is_none(), "links": rows}))?;
    } else {
        let cells = rows.iter().cloned().map(|LinkRow { name, id, team, range, link }| {
            vec![name, id.unwrap_or_default(), team.unwrap_or_default(), range.to_string(), link]
        });
        csv::print(&["name", "id", "team", "range", "link"], cells)?;
    }
    failure.map_or(Ok(DONE), |failure| Err(Failure::failed(failure).after_the_result()))
}
