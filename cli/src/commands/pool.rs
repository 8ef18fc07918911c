//! `pool`: warm copies of a scenario, and their leases.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_runtime::pool::{FIRST_HEARTBEAT, Lease, PoolOptions};
use plumbline_service::Service;
use plumbline_service::request::{LeaseForks, ScenarioFile};
use plumbline_service::view::{CopyState, Outcome, PoolView};
use serde_json::json;

use crate::args::{Detail, PoolCommand, Source};
use crate::backends::CommandBackends;
use crate::failure::{Failure, Result};
use crate::input::{Description, Input, Text};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::show::report::differences;
use crate::show::{count, table};
use crate::{app, images, show, terminal};

pub(super) async fn run(settings: &Settings, command: PoolCommand) -> Result<u8> {
    let service = async || app::service(settings).await;
    if settings.server.is_none() {
        remove_lapsed(settings).await?;
    }
    match command {
        PoolCommand::Create { pool, source, size, fork, temporary } => {
            let mut options = PoolOptions::default();
            options.size = size;
            options.fork = fork.then_some(true);
            options.temporary = temporary.then_some(true);
            show_pool(settings, &create(settings, &pool, &source, options).await?)
        }
        PoolCommand::List => show_pools(settings, &service().await?.pools().await?),
        PoolCommand::Resolve(options) => super::resolve::resolve(settings, options).await,
        PoolCommand::Status { pool } => show_pool(settings, &service().await?.pool(&pool).await?),
        PoolCommand::Lease { pool, seconds, wait_seconds } => {
            let service = service().await?;
            let time = Duration::from_secs(seconds);
            let wait = Duration::from_secs(wait_seconds);
            let lease =
                Watcher::watch(async |monitor| service.lease(&pool, time, wait, monitor).await)
                    .await?;
            show_lease(settings, &lease)
        }
        PoolCommand::Renew { pool, lease, seconds } => {
            let time = Duration::from_secs(seconds);
            show_lease(settings, &service().await?.renew_lease(&pool, &lease, time).await?)
        }
        PoolCommand::Checkpoint { pool, lease, name } => {
            let service = service().await?;
            let save =
                async |monitor: &_| service.checkpoint_copy(&pool, &lease, &name, monitor).await;
            show_outcome(settings, &Watcher::watch(save).await?, "is saved as")
        }
        PoolCommand::Reset { pool, lease, name } => {
            let service = service().await?;
            let reset = async |monitor: &_| service.reset_copy(&pool, &lease, &name, monitor).await;
            show_outcome(settings, &Watcher::watch(reset).await?, "matches")
        }
        PoolCommand::Fork { pool, lease, count, checkpoint } => {
            let service = service().await?;
            let request = LeaseForks { count, checkpoint };
            let fork =
                async |monitor: &_| service.fork_copy(&pool, &lease, &request, monitor).await;
            let leases = Watcher::watch(fork).await?;
            let lines: Vec<_> = leases.iter().map(line).collect();
            show::done(settings, &leases, &lines.join("\n"))
        }
        PoolCommand::Return { pool, lease } => {
            let service = service().await?;
            Watcher::watch(async |monitor| service.return_lease(&pool, &lease, monitor).await)
                .await?;
            let text = format!("the lease {lease} has ended");
            show::done(settings, &json!({"ok": true, "lease": lease}), &text)
        }
        PoolCommand::Destroy { pool, force, yes } => {
            terminal::confirm(&format!("destroy the pool `{pool}` and its copies"), yes)?;
            let service = service().await?;
            Watcher::watch(async |monitor| service.destroy_pool(&pool, force, monitor).await)
                .await?;
            let text = format!("the pool `{pool}` is destroyed");
            show::done(settings, &json!({"ok": true, "pool": pool}), &text)
        }
    }
}

/// Another run's pool that cannot be removed must not stop this command.
async fn remove_lapsed(settings: &Settings) -> Result<()> {
    let service = app::local(settings).await?;
    if let Err(error) = service.remove_temporary_pools(&Watcher::new().monitor).await {
        terminal::warn(&error.to_string());
    }
    Ok(())
}

/// Keeps a temporary pool from lapsing, for as long as it is awaited.
async fn keep_beating(service: &dyn Service, pool: &RangeName) -> Infallible {
    loop {
        tokio::time::sleep(FIRST_HEARTBEAT / 6).await;
        if service.pool(pool).await.is_ok_and(|view| view.temporary) {
            // Whatever keeps this from working fails the wait for the pool too.
            let _ = service.heartbeat(pool, FIRST_HEARTBEAT).await;
        }
    }
}

async fn create(
    settings: &Settings,
    pool: &RangeName,
    source: &Source,
    options: PoolOptions,
) -> Result<PoolView> {
    let text = Text::load(source)?;
    let earlier =
        async |name: &RangeName| Ok(app::service(settings).await?.pool_variables(name).await?);
    let variables = text.variables(Some(pool), earlier).await?;
    let Input::Description(description) = text.read(Some(pool), variables)? else {
        return Err(Failure::usage("a pool is made from a scenario, and not from a plan"));
    };
    description.show_warnings();
    if description.project.is_some() {
        // A mistake is found before any image is fetched.
        description.validate()?;
    }
    let Description { file, scenario, project, variables } = *description;
    let service = app::service_with_store(settings, CommandBackends::for_a_pool(settings)).await?;
    Watcher::watch(async |monitor| {
        let scenario = match project {
            None => ScenarioFile::new(&file, scenario, variables),
            Some(mut project) => {
                terminal::tell(&show::plan::remarks(&scenario.resources().remarks, &[]));
                let recipes = project.images();
                let images = images::resolve(&*service, pool, &recipes, true, monitor).await?;
                ScenarioFile::of_project(&file, &mut project, &images.names)?
            }
        };
        let map = Arc::clone(&scenario.map);
        let created = tokio::select! {
            created = service.create_pool(pool, options, scenario, monitor) => created,
            never = keep_beating(&*service, pool) => match never {},
        };
        match created.map_err(|error| Failure::from(error).located(Some(&map)))? {
            view if view.temporary => Ok(service.heartbeat(pool, FIRST_HEARTBEAT).await?),
            view => Ok(view),
        }
    })
    .await
}

fn show_pools(settings: &Settings, views: &[PoolView]) -> Result<u8> {
    let if_none = format!("there is no pool {}", settings.place());
    show::list(settings, views, &if_none, ["POOL", "SIZE", "READY", "LEASED", "FAULT"], |view| {
        [
            view.pool.to_string(),
            view.size.to_string(),
            view.count(CopyState::Ready).to_string(),
            view.count(CopyState::Leased).to_string(),
            view.fault.iter().flat_map(|fault| fault.lines().next()).collect(),
        ]
    })
}

fn show_lease(settings: &Settings, lease: &Lease) -> Result<u8> {
    if !settings.json {
        terminal::tell(&format!("leased until {}", lease.expires_at));
    }
    show::done(settings, lease, &line(lease))
}

fn line(lease: &Lease) -> String {
    format!("{} {}", lease.range, lease.lease)
}

fn show_outcome(settings: &Settings, outcome: &Outcome, relation: &str) -> Result<u8> {
    let name = outcome.checkpoint.clone().unwrap_or_default();
    let done = format!("{relation} the checkpoint `{name}`{}", differences(outcome));
    show::done(settings, outcome, &show::report::text(outcome, &done, Detail::default()))
}

fn show_pool(settings: &Settings, view: &PoolView) -> Result<u8> {
    let rows = view.copies.iter().map(|copy| {
        let [lease, holder, until] = copy.lease.as_ref().map_or_else(Default::default, |it| {
            [it.lease.to_string(), it.holder.clone(), it.expires_at.to_string()]
        });
        let state = match &copy.parent {
            Some(parent) => format!("{}, a fork of {parent}", copy.state),
            None => copy.state.to_string(),
        };
        [copy.range.to_string(), state, lease, holder, until]
    });
    let fault = view.fault.as_ref().map(|fault| format!("\nThe last failure: {fault}"));
    let replaced =
        view.replaced.as_ref().map(|why| format!("\nThe last copy that was replaced: {why}"));
    let mode = if view.fork { "It forks them, so they share their keys" } else { "It builds each" };
    let text = format!(
        "The {} `{}` keeps {}. {mode}.\n\n{}{}{}",
        if view.temporary { "temporary pool" } else { "pool" },
        view.pool,
        count(view.size as usize, "range"),
        table(["RANGE", "STATE", "LEASE", "HOLDER", "UNTIL"], rows),
        fault.unwrap_or_default(),
        replaced.unwrap_or_default()
    );
    show::done(settings, view, &text)
}
