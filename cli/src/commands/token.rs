//! `token`: who may call this host's server.

use plumbline_runtime::{Participation, Token, TokenError};
use plumbline_service::{Local, Reads};
use serde_json::json;

use crate::args::TokenCommand;
use crate::backends::CommandBackends;
use crate::failure::{Failure, Result};
use crate::settings::Settings;
use crate::{app, show};

pub(super) async fn run(settings: &Settings, command: TokenCommand) -> Result<u8> {
    match command {
        TokenCommand::Create { name, roles, ranges, expires, allowed } => {
            let mut token = Token::new(&name, roles, ranges);
            token.expires_at = expires;
            let participation = Participation::from(allowed);
            if participation != Participation::default() {
                token.participation = Some(participation);
            }
            let local = Local::new(app::runtime(settings).await?, CommandBackends::new(settings));
            if let Some(allowed) = &token.participation {
                // A range that is yet to be built, or is on another host, cannot be asked.
                for view in local.ranges().await? {
                    if token.ranges.iter().flatten().any(|range| *range == view.range) {
                        local.require_all_of(&view.range, allowed).await?;
                    }
                }
            }
            let text = local.runtime().create_token(token).await?;
            let answer = json!({"ok": true, "name": name, "token": text.expose()});
            show::done(settings, &answer, text.expose())
        }
        TokenCommand::List => match app::existing_runtime(settings).await? {
            Some(runtime) => show_tokens(settings, &runtime.tokens().await?),
            None => show_tokens(settings, &[]),
        },
        TokenCommand::Revoke { name } => {
            let runtime = app::existing_runtime(settings).await?;
            runtime.ok_or(TokenError::NoSuchToken(name.clone()))?.revoke_token(&name).await?;
            show::done(
                settings,
                &json!({"ok": true, "name": name}),
                &format!("`{name}` is revoked"),
            )
        }
    }
}

fn show_tokens(settings: &Settings, tokens: &[Token]) -> Result<u8> {
    fn joined(names: impl IntoIterator<Item: ToString>) -> String {
        names.into_iter().map(|name| name.to_string()).collect::<Vec<_>>().join(", ")
    }
    let if_none = format!("there is no token {}", settings.place());
    let header = ["NAME", "ROLES", "RANGES", "CREATED", "EXPIRES"];
    show::list(
        settings,
        tokens,
        &if_none,
        header,
        |Token { name, roles, ranges, created_at, expires_at, participation, .. }| {
            let mut ranges = ranges.as_ref().map_or("(all)".to_owned(), joined);
            if let Some(Participation { instances, user, .. }) = participation {
                ranges += &format!(": {}", joined(instances));
                ranges.extend(user.iter().map(|user| format!(" as {user}")));
            }
            let expires = expires_at.map_or("never".to_owned(), |end| format!("{end:.0}"));
            [name.clone(), joined(roles), ranges, created_at.clone(), expires]
        },
    )
}

impl From<TokenError> for Failure {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::BadName(_) | TokenError::Powerless => Self::usage(error.to_string()),
            TokenError::BadParticipant => Self::usage(format!(
                "{error}; write `--role participant --range RANGE --instance INSTANCE`"
            )),
            other => Self::of(&other),
        }
    }
}
