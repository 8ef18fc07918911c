//! `token`: who may call this host's server.

use plumbline_runtime::{Token, TokenError};
use serde_json::json;

use crate::args::TokenCommand;
use crate::failure::{DONE, Failure, Result};
use crate::settings::Settings;
use crate::show::table;
use crate::{app, terminal};

pub(super) async fn run(settings: &Settings, command: TokenCommand) -> Result<u8> {
    match command {
        TokenCommand::Create { name, roles, ranges } => {
            let token = Token::new(&name, roles, ranges);
            let text = app::runtime(settings).await?.create_token(token).await?;
            if settings.json {
                terminal::json(&json!({"ok": true, "name": name, "token": text.expose()}))?;
            } else {
                terminal::print(text.expose())?;
            }
        }
        TokenCommand::List => match app::existing_runtime(settings).await? {
            Some(runtime) => show_tokens(settings, &runtime.tokens().await?)?,
            None => show_tokens(settings, &[])?,
        },
        TokenCommand::Revoke { name } => {
            let runtime = app::existing_runtime(settings).await?;
            runtime.ok_or(TokenError::NoSuchToken(name.clone()))?.revoke_token(&name).await?;
            if settings.json {
                terminal::json(&json!({"ok": true, "name": name}))?;
            } else {
                terminal::print(&format!("`{name}` is revoked"))?;
            }
        }
    }
    Ok(DONE)
}

fn show_tokens(settings: &Settings, tokens: &[Token]) -> Result<()> {
    fn joined(names: impl IntoIterator<Item: ToString>) -> String {
        names.into_iter().map(|name| name.to_string()).collect::<Vec<_>>().join(", ")
    }
    if settings.json {
        return terminal::json(&tokens);
    }
    if tokens.is_empty() {
        terminal::tell(&format!("there is no token {}", settings.place()));
        return Ok(());
    }
    let rows = tokens.iter().map(|Token { name, roles, ranges, created_at, .. }| {
        let ranges = ranges.as_ref().map_or("(all)".to_owned(), joined);
        [name.clone(), joined(roles), ranges, created_at.clone()]
    });
    terminal::print(&table(["NAME", "ROLES", "RANGES", "CREATED"], rows))
}

impl From<TokenError> for Failure {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::BadName(_) | TokenError::Powerless => Self::usage(error.to_string()),
            other => Self::of(&other),
        }
    }
}
