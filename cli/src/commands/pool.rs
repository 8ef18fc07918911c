//! `pool`: warm copies of a scenario, and their leases. With no server, each command does the pool's chores itself.

use std::time::{Duration, Instant};

use clap::Subcommand;
use plumbline_contracts::{OperationId, RangeName};
use plumbline_control_plane::view::{CopyState, PoolView};
use plumbline_runtime::pool::{self, Lease, PoolError};
use plumbline_runtime::{BackendError, Error, Materials, Variables};
use plumbline_sdl::Scenario;
use serde_json::json;

use crate::args::Source;
use crate::failure::{DONE, Failure, Result};
use crate::input::{self, Input, Text};
use crate::progress::Watcher;
use crate::settings::{Choice, Settings};
use crate::show::{count, table};
use crate::{app, secrets, terminal};

/// How often a command that waits looks at the pool.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(200);

#[derive(Debug, Subcommand)]
pub(crate) enum Pools {
    /// Keep verified copies of a scenario warm, and lease them
    #[command(subcommand)]
    Pool(Verb),
}

#[derive(Debug, Subcommand)]
pub(crate) enum Verb {
    /// Make a pool, or change its size, and wait until its copies are built
    Create {
        /// The pool
        pool: RangeName,
        #[command(flatten)]
        source: Source,
        /// How many copies, leased ones too [default: as many as it has, or 1]
        #[arg(long, value_name = "N")]
        size: Option<u32>,
    },
    /// List the pools
    List,
    /// Show a pool's copies and their leases
    Status {
        /// The pool
        pool: RangeName,
    },
    /// Take a copy, and print its range and its lease
    Lease {
        /// The pool
        pool: RangeName,
        /// When the copy is taken back
        #[arg(long, default_value_t = 3600, value_name = "N")]
        seconds: u64,
        /// How long to wait for a copy to be ready
        #[arg(long, default_value_t = 600, value_name = "N")]
        wait_seconds: u64,
    },
    /// Have a lease end later, or sooner
    Renew {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
        /// When the copy is taken back, from now
        #[arg(long, default_value_t = 3600, value_name = "N")]
        seconds: u64,
    },
    /// End a lease; its copy is reset for the next
    Return {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
    },
    /// Remove a pool and its copies
    Destroy {
        /// The pool
        pool: RangeName,
        /// End the leases that still run, and take the pool from a run that uses it
        #[arg(long)]
        force: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

/// What a command came to, here or on a server.
pub(super) enum Answer {
    Pools(Vec<PoolView>),
    Pool(PoolView),
    Leased(Lease),
    Returned(OperationId),
    Destroyed(RangeName),
}

pub(super) async fn run(settings: &Settings, Pools::Pool(verb): Pools) -> Result<u8> {
    if let Verb::Destroy { pool, yes, .. } = &verb {
        terminal::confirm(&format!("destroy the pool `{pool}` and its copies"), *yes)?;
    }
    let answer = match &settings.server {
        Some(url) => super::remote::pool(settings, url, verb).await?,
        None => here(settings, verb).await?,
    };
    show(settings, answer).map(|()| DONE)
}

/// The scenario for `pool`, with the variables that hold for it.
pub(super) async fn scenario(
    source: &Source,
    pool: &RangeName,
    earlier: impl AsyncFnOnce(&RangeName) -> Result<Variables>,
) -> Result<(Scenario, Variables)> {
    let text = Text::load(source)?;
    let variables = text.variables(Some(pool), earlier).await?;
    let Input::Scenario(scenario) = text.read(&variables)? else {
        return Err(Failure::usage("a pool is made from a scenario, and not from a plan"));
    };
    input::show_warnings(&scenario);
    Ok((*scenario, variables))
}

/// Whether a pool that was asked for has come to be. It fails if a copy could not be built.
pub(super) fn is_built(view: &PoolView) -> Result<bool> {
    match &view.fault {
        Some(fault) => Err(PoolError::Stuck(view.pool.clone(), fault.clone()).into()),
        None => Ok(view.count(CopyState::Ready) + view.count(CopyState::Leased)
            == view.copies.len()
            && view.copies.len() >= view.size as usize),
    }
}

async fn here(settings: &Settings, verb: Verb) -> Result<Answer> {
    Ok(match verb {
        Verb::Create { pool, source, size } => {
            let known = app::existing_runtime(settings).await?.map(|runtime| runtime.pools());
            let earlier = async |name: &RangeName| match &known {
                Some(pools) => Ok(pools.variables(name).await?),
                None => Ok(Variables::new()),
            };
            let (scenario, variables) = scenario(&source, &pool, earlier).await?;
            let (resources, map) = scenario.into_parts();
            let pools = app::runtime(settings).await?.pools();
            // The settings of a pool that exists cannot change, so it remembers only its first folder of secrets.
            let (mut choice, to_remember) = match pools.get(&pool).await {
                Err(PoolError::NoSuchPool(_)) => {
                    (settings.choose(None), settings.secrets.as_deref())
                }
                found => (settings.choose(Some(&found?.settings)), None),
            };
            let secrets = settings.secrets.clone().or(choice.secrets(to_remember)?);
            let (binding, mut materials) = (choice.bind(&settings.state)?, Materials::default());
            materials.folder = Some(input::folder_of(&source.file));
            materials.operator_secrets = Some(secrets::finder(secrets, choice.is_simulation()));
            materials.origin.variables = Some(variables);
            match pools.create(&pool, size, &binding, resources, &materials).await {
                Err(PoolError::Runtime(error)) => return Err(Failure::located(error, Some(&map))),
                created => drop(created?),
            }
            let keeper = Keeper::open(settings, pool).await?;
            while keeper.tend_one().await? {
                is_built(&keeper.view().await?)?;
            }
            Answer::Pool(keeper.view().await?)
        }
        Verb::List => Answer::Pools(match app::existing_runtime(settings).await? {
            Some(runtime) => runtime.pools().list().await?.into_iter().map(Into::into).collect(),
            None => Vec::new(),
        }),
        Verb::Status { pool } => Answer::Pool(Keeper::open(settings, pool).await?.view().await?),
        Verb::Lease { pool, seconds, wait_seconds } => {
            let [time, wait] = [seconds, wait_seconds].map(Duration::from_secs);
            Answer::Leased(Keeper::open(settings, pool).await?.lease(time, wait).await?)
        }
        Verb::Renew { pool, lease, seconds } => {
            let keeper = Keeper::open(settings, pool).await?;
            Answer::Leased(
                keeper.pools.renew(&keeper.name, &lease, Duration::from_secs(seconds)).await?,
            )
        }
        Verb::Return { pool, lease } => {
            let keeper = Keeper::open(settings, pool).await?;
            keeper.tend(&keeper.pools.give_back(&keeper.name, &lease).await?).await?;
            Answer::Returned(lease)
        }
        Verb::Destroy { pool, force, .. } => {
            Keeper::open(settings, pool.clone()).await?.destroy(force).await?;
            Answer::Destroyed(pool)
        }
    })
}

/// One pool on this host, for as long as a command runs.
struct Keeper<'a> {
    settings: &'a Settings,
    pools: pool::Pools,
    name: RangeName,
    watcher: Watcher,
}

impl<'a> Keeper<'a> {
    async fn open(settings: &'a Settings, name: RangeName) -> Result<Self> {
        let runtime = app::existing_runtime(settings).await?;
        let pools = runtime.ok_or_else(|| PoolError::NoSuchPool(name.clone()))?.pools();
        let watcher = Watcher::new();
        watcher.catch_signals();
        Ok(Self { settings, pools, name, watcher })
    }

    async fn view(&self) -> Result<PoolView> {
        Ok(self.pools.get(&self.name).await?.into())
    }

    async fn tend(&self, copy: &RangeName) -> std::result::Result<(), PoolError> {
        let choice = Choice::recorded(&self.pools.get(&self.name).await?.settings);
        let binding = choice.bind(&self.settings.state).map_err(|it| BackendError::new(it.text()));
        let tended = self.pools.tend(&self.name, copy, binding, &self.watcher.monitor).await;
        self.watcher.clear();
        tended
    }

    /// Returns whether there was a chore.
    async fn tend_one(&self) -> std::result::Result<bool, PoolError> {
        if self.watcher.monitor.is_cancelled() {
            return Err(Error::Cancelled.into());
        }
        match self.pools.chores(&self.name).await?.first() {
            Some(copy) => self.tend(copy).await.map(|()| true),
            None => Ok(false),
        }
    }

    async fn lease(&self, time: Duration, wait: Duration) -> Result<Lease> {
        let started = Instant::now();
        loop {
            let leased = match self.pools.lease(&self.name, time).await {
                Ok(Some(lease)) => return Ok(lease),
                Err(stuck @ PoolError::Stuck(..)) => Err(stuck),
                other => Ok(other?),
            };
            if !self.tend_one().await? {
                leased?;
                if started.elapsed() >= wait {
                    return Err(PoolError::Exhausted(self.name.clone()).into());
                }
                tokio::time::sleep(LOOK_AGAIN).await;
            }
        }
    }

    async fn destroy(&self, force: bool) -> Result<()> {
        self.pools.close(&self.name, force).await?;
        loop {
            let pool = match self.tend_one().await {
                Ok(_) => self.pools.get(&self.name).await,
                Err(error) => Err(error),
            };
            match pool {
                Ok(pool) if pool.size == 0 => pool.require_no_fault()?,
                Ok(_) | Err(PoolError::NoSuchPool(_)) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn show(settings: &Settings, answer: Answer) -> Result<()> {
    match (answer, settings.json) {
        (Answer::Pools(views), true) => terminal::json(&views),
        (Answer::Pools(views), false) if views.is_empty() => {
            terminal::tell(&format!("there is no pool {}", settings.place()));
            Ok(())
        }
        (Answer::Pools(views), false) => {
            let rows = views.iter().map(|view| {
                let [ready, leased] =
                    [CopyState::Ready, CopyState::Leased].map(|it| view.count(it));
                let [size, ready, leased] =
                    [view.size as usize, ready, leased].map(|n| n.to_string());
                [view.pool.to_string(), size, ready, leased, view.fault.clone().unwrap_or_default()]
            });
            terminal::print(&table(["POOL", "SIZE", "READY", "LEASED", "FAULT"], rows))
        }
        (Answer::Pool(view), true) => terminal::json(&view),
        (Answer::Pool(view), false) => terminal::print(&copies(&view)),
        (Answer::Leased(lease), true) => terminal::json(&lease),
        (Answer::Leased(Lease { range, lease, expires_at, .. }), false) => {
            terminal::tell(&format!("leased until {expires_at}"));
            terminal::print(&format!("{range} {lease}"))
        }
        (Answer::Returned(lease), true) => terminal::json(&json!({"ok": true, "lease": lease})),
        (Answer::Returned(lease), false) => {
            terminal::print(&format!("the lease {lease} has ended"))
        }
        (Answer::Destroyed(pool), true) => terminal::json(&json!({"ok": true, "pool": pool})),
        (Answer::Destroyed(pool), false) => {
            terminal::print(&format!("the pool `{pool}` is destroyed"))
        }
    }
}

fn copies(view: &PoolView) -> String {
    let rows = view.copies.iter().map(|copy| {
        let [lease, holder, until] = copy.lease.as_ref().map_or_else(Default::default, |it| {
            [it.lease.to_string(), it.holder.clone(), it.expires_at.to_string()]
        });
        [copy.range.to_string(), copy.state.to_string(), lease, holder, until]
    });
    let fault = view.fault.as_ref().map(|fault| format!("\nThe last failure: {fault}"));
    let replaced =
        view.replaced.as_ref().map(|why| format!("\nThe last copy that was replaced: {why}"));
    format!(
        "The pool `{}` keeps {}.\n\n{}{}{}",
        view.pool,
        count(view.size as usize, "range"),
        table(["RANGE", "STATE", "LEASE", "HOLDER", "UNTIL"], rows),
        fault.unwrap_or_default(),
        replaced.unwrap_or_default()
    )
}

impl From<PoolError> for Failure {
    fn from(error: PoolError) -> Self {
        plumbline_control_plane::view::Failure::from(&error).into()
    }
}
