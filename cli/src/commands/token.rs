//! `token` and `audit`: who may call this host's server, and who did.

use clap::Subcommand;
use plumbline_contracts::RangeName;
use plumbline_runtime::{AuditEntry, Error, Role, Token, TokenError};
use serde_json::json;

use crate::failure::{DONE, Failure, Result};
use crate::settings::Settings;
use crate::show::table;
use crate::{app, terminal};

#[derive(Debug, Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    Create {
        /// Who it is, in the journal and the audit log
        name: String,
        /// What it may do: auditor, backend, lessee, operator or planner; may be repeated
        #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',')]
        roles: Vec<Role>,
        /// A range that it may reach; may be repeated [default: all]
        #[arg(long = "range", short, value_name = "RANGE", value_delimiter = ',')]
        ranges: Option<Vec<RangeName>>,
    },
    /// List the tokens, without their text
    List,
    /// Refuse a token from now on, and end its open commands and streams
    Revoke {
        /// The token's name
        name: String,
    },
}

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

pub(super) async fn audit(
    settings: &Settings,
    range: Option<&RangeName>,
    limit: u32,
) -> Result<u8> {
    let entries = match app::existing_runtime(settings).await? {
        Some(runtime) => runtime.store().audit(range, limit.max(1)).await.map_err(Error::from)?,
        None => Vec::new(),
    };
    show_audit(settings, &entries).map(|()| DONE)
}

pub(super) fn show_audit(settings: &Settings, entries: &[AuditEntry]) -> Result<()> {
    if settings.json {
        return terminal::json(&entries);
    }
    if entries.is_empty() {
        terminal::tell(&format!("the audit log {} has no such entry", settings.place()));
        return Ok(());
    }
    let rows = entries.iter().map(|entry| {
        [
            entry.timestamp.as_str(),
            &entry.identity,
            &entry.action,
            entry.target.trim_start_matches("target:"),
            if entry.allowed { "allowed" } else { "DENIED" },
            &entry.reason,
        ]
        .map(str::to_owned)
    });
    terminal::print(&table(["WHEN", "WHO", "WHAT", "RANGE", "ANSWER", "DETAIL"], rows))
}

impl From<TokenError> for Failure {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::BadName(_) | TokenError::Powerless => Self::usage(error.to_string()),
            other => Self::of(&other),
        }
    }
}
