//! The ordinary commands on a server's ranges. Each shows the same views, in the same way, as on this host.

mod access;
mod apply;
mod episodes;
mod parcel;
mod pool;

use std::{env, fs};

use plumbline_contracts::RangeName;
use plumbline_control_plane::client::{Client, Error, Work};
use plumbline_control_plane::view::{Outcome, StatusView};
use plumbline_runtime::causes;
use plumbline_sdl::SourceMap;

pub(super) use self::pool::pool;
use super::lifecycle::{confirm_destroy, confirm_replace};
use super::token;
use crate::args::{Command, Detail, Machine};
use crate::failure::{DONE, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

const TOKEN: &str = "PLUMBLINE_TOKEN";

struct Remote<'a> {
    settings: &'a Settings,
    client: Client,
}

pub(super) async fn run(settings: &Settings, url: &str, command: Command) -> Result<u8> {
    let remote = || Remote::new(settings, url);
    match command {
        Command::Plan { change, reveal } => remote()?.plan(&change, reveal).await,
        Command::Apply { change, yes, keep_failed, detail } => {
            remote()?.apply(&change, yes, keep_failed, detail).await
        }
        Command::Verify { range, detail } => remote()?.verify(&range, detail).await,
        Command::Destroy { range, yes } => remote()?.destroy(&range, yes).await,
        Command::Restart(machine) => remote()?.restart(&machine).await,
        Command::Replace { machine, yes } => remote()?.replace(&machine, yes).await,
        Command::Episodes(command) => remote()?.episodes(command).await.map(|()| DONE),
        Command::Exec(exec) => remote()?.exec(exec).await,
        Command::Cp { from, to, through } => remote()?.copy(&from, &to, &through).await,
        Command::Logs { machine, through } => remote()?.logs(&machine, &through).await,
        reading => read(settings, remote, reading).await.map(|()| DONE),
    }
}

async fn read<'a>(
    settings: &Settings,
    remote: impl Fn() -> Result<Remote<'a>>,
    command: Command,
) -> Result<()> {
    match command {
        Command::List => show::range::list(settings, &remote()?.client.ranges().await?),
        Command::Status { range } => show::range::status(settings, &remote()?.find(&range).await?),
        Command::Snapshot { range } => {
            let remote = remote()?;
            remote.find(&range).await?;
            terminal::json(&remote.client.snapshot(&range).await?)
        }
        Command::Operations { range, limit } => {
            let journal = remote()?.client.operations(&range, limit.max(1)).await?;
            if journal.is_empty() {
                return Err(app::no_such_range(settings, &range));
            }
            show::range::operations(settings, &journal)
        }
        Command::Manifest { for_raes_cli } => {
            let manifest = remote()?.client.manifest(None).await?;
            terminal::json(&if for_raes_cli { manifest.without_envelope() } else { manifest })
        }
        Command::Envelope => terminal::json(&remote()?.client.envelope(None).await?),
        Command::Audit { range, limit } => {
            token::show_audit(settings, &remote()?.client.audit(range.as_ref(), limit).await?)
        }
        Command::Console { .. } => Err(only_on_the_host("console")),
        Command::Image(_) => Err(only_on_the_host("image")),
        Command::Doctor => Err(only_on_the_host("doctor")),
        Command::Token(_) => Err(only_on_the_host("token")),
        _ => Err(only_on_the_host("prune")),
    }
}

pub(super) async fn report(
    settings: &Settings,
    url: &str,
    range: &RangeName,
) -> Result<plumbline_report::Report> {
    let remote = Remote::new(settings, url)?;
    remote.find(range).await?;
    Ok(remote.client.report(range).await?)
}

pub(super) fn only_on_the_host(command: &str) -> Failure {
    Failure::usage(format!(
        "`{command}` does not work through a server; run it on the server's host, with `--server ''` \
         if a setting there names a server"
    ))
}

impl<'a> Remote<'a> {
    fn new(settings: &'a Settings, url: &str) -> Result<Self> {
        let ignored: Vec<_> = settings.for_the_host().map(|key| format!("`--{key}`")).collect();
        if !ignored.is_empty() {
            return Err(Failure::usage(format!(
                "the server would ignore {} (from a flag, a variable or the settings file); \
                 that is for `plumbline serve` to be given",
                ignored.join(" and ")
            )));
        }
        let token = env::var(TOKEN).ok().filter(|token| !token.trim().is_empty());
        let token = token.ok_or_else(|| {
            Failure::failed(format!(
                "a server needs a token; set {TOKEN} to one that `plumbline token create` printed there"
            ))
        })?;
        let authorities = settings.server_ca.as_ref().map(|file| {
            fs::read(file)
                .map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))
        });
        let client = Client::new(url, token.trim(), authorities.transpose()?.as_deref())?;
        Ok(Self { settings, client })
    }

    async fn find(&self, name: &RangeName) -> Result<StatusView> {
        self.client.status(name).await?.ok_or_else(|| app::no_such_range(self.settings, name))
    }

    async fn verify(&self, name: &RangeName, detail: Detail) -> Result<u8> {
        self.find(name).await?;
        let outcome = observed(&Watcher::new(), self.client.verify(name).await?).await?;
        show::report::verified(self.settings, &outcome, detail)
    }

    async fn restart(&self, Machine { range, instance }: &Machine) -> Result<u8> {
        self.find(range).await?;
        self.renew(self.client.restart(range, instance)).await
    }

    async fn replace(&self, machine: &Machine, yes: bool) -> Result<u8> {
        self.find(&machine.range).await?;
        confirm_replace(machine, yes)?;
        self.renew(self.client.replace(&machine.range, &machine.instance)).await
    }

    async fn renew(
        &self,
        start: impl Future<Output = std::result::Result<Work, Error>>,
    ) -> Result<u8> {
        show::report::applied(self.settings, &watched(start).await?, Detail::default())
            .map(|()| DONE)
    }

    async fn destroy(&self, name: &RangeName, yes: bool) -> Result<u8> {
        let is_there = self.client.status(name).await?.is_some();
        if is_there {
            confirm_destroy(name, yes)?;
            let watcher = Watcher::new();
            watcher.catch_signals();
            follow(&watcher, self.client.destroy(name).await?).await?;
        } else if self.client.operations(name, 1).await?.is_empty() {
            return Err(app::no_such_range(self.settings, name));
        }
        show::report::destroyed(self.settings, name, is_there).map(|()| DONE)
    }
}

/// Shows the work's progress until it ends, and cancels it if the user asks.
async fn follow(watcher: &Watcher, work: Work) -> Result<Option<Outcome>> {
    let ended = work.finish(|progress| watcher.show(progress), watcher.monitor.cancelled()).await;
    watcher.clear();
    ended.map_err(|error| match error {
        Error::Transport(_) | Error::Unreadable(_) => Failure::failed(format!(
            "lost the server, where the work may go on; `plumbline operations RANGE` shows how it \
             ended: {}",
            causes(&error)
        )),
        other => other.into(),
    })
}

/// Starts work that a signal cancels, and returns what it observed.
async fn watched(start: impl Future<Output = std::result::Result<Work, Error>>) -> Result<Outcome> {
    let watcher = Watcher::new();
    watcher.catch_signals();
    observed(&watcher, start.await?).await
}

async fn observed(watcher: &Watcher, work: Work) -> Result<Outcome> {
    let outcome = follow(watcher, work).await?;
    outcome.ok_or_else(|| Failure::failed("the server did not say what it observed"))
}

/// `error`, with what the server's projection found shown at its line of the scenario here.
fn located(error: Error, map: Option<&SourceMap>) -> Failure {
    let problem = error.problem();
    if let Some(failure) = problem.and_then(|problem| problem.failure.clone()) {
        return Failure::located(failure, map);
    }
    let messages = problem.into_iter().flat_map(|problem| &problem.problems);
    let messages: String =
        messages.filter_map(|it| Some(format!("\n  {}", it["message"].as_str()?))).collect();
    let cause = causes(&error);
    match (&error, error.status()) {
        (Error::Unusable(_), _) => Failure::usage(cause),
        (Error::Transport(_), _) if cause.contains("UnknownIssuer") => Failure::failed(format!(
            "the server's certificate is not trusted; give its authority as `--server-ca FILE`: {cause}"
        )),
        (Error::Transport(_), _) => Failure::failed(format!("cannot talk to the server: {cause}")),
        (_, Some(401)) => Failure::failed(format!(
            "the server does not take the token in {TOKEN} ({cause}); ask for a new one"
        )),
        (_, Some(403)) => Failure::failed(format!(
            "the server forbids this to the token in {TOKEN} ({cause}); ask for one with that role and range"
        )),
        (_, Some(413)) => Failure::failed(format!(
            "this is over the server's limit ({cause}); `plumbline serve --max-body-mib` raises it"
        )),
        _ => Failure::failed(cause + &messages),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        located(error, None)
    }
}
