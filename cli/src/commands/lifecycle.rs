//! `verify`, `restart`, `replace` and `destroy`: they need only the range's name.

use plumbline_contracts::{Fix, RangeName};

use super::each;
use crate::args::{Detail, Machine};
use crate::failure::{DONE, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn verify(settings: &Settings, range: &RangeName, detail: Detail) -> Result<u8> {
    let outcome = app::service(settings).await?.verify(range, &Watcher::new().monitor).await?;
    show::report::verified(settings, &outcome, detail)
}

pub(super) async fn verify_all(settings: &Settings) -> Result<u8> {
    let service = app::service(settings).await?;
    let ranges: Vec<_> = service.ranges().await?.into_iter().map(|view| view.range).collect();
    if ranges.is_empty() {
        return Err(Failure::failed(format!("there is no range {} to verify", settings.place())));
    }
    let watcher = Watcher::of_many();
    let verify = async |range: &RangeName| {
        let outcome = service.verify(range, &watcher.monitor).await?;
        let line = show::report::one_line(&outcome);
        if outcome.ok { Ok(line) } else { Err(Failure::failed(line)) }
    };
    each::show(settings, &each::run(&ranges, each::at_once(), &watcher.monitor, verify).await)
}

pub(super) async fn restart(
    settings: &Settings,
    Machine { range, instance }: &Machine,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let outcome =
        Watcher::watch(async |monitor| service.restart(range, instance, monitor).await).await?;
    show::report::applied(settings, &outcome, Detail::default()).map(|()| DONE)
}

pub(super) async fn replace(
    settings: &Settings,
    Machine { range, instance }: &Machine,
    yes: bool,
) -> Result<u8> {
    let service = app::service(settings).await?;
    // A typing error is told before the question is asked.
    service.exists(range).await?;
    terminal::confirm(&format!("replace {instance}, which loses its disk"), yes)?;
    let outcome =
        Watcher::watch(async |monitor| service.replace(range, instance, monitor).await).await?;
    show::report::applied(settings, &outcome, Detail::default()).map(|()| DONE)
}

pub(super) async fn destroy(settings: &Settings, range: &RangeName, yes: bool) -> Result<u8> {
    let service = app::service(settings).await?;
    let exists = service.exists(range).await?;
    if exists {
        terminal::confirm(&format!("destroy the range `{range}`"), yes)?;
        Watcher::watch(async |monitor| service.destroy(range, monitor).await).await?;
    }
    show::report::destroyed(settings, range, exists)
}

/// Runs a command that makes room. A store that finds the disk full fails once, and frees its reserve for this.
pub(super) async fn with_the_reserve<T>(command: impl AsyncFn() -> Result<T>) -> Result<T> {
    match command().await {
        Err(failure) if failure.what.fixes.contains(&Fix::UseReserve) => command().await,
        ended => ended,
    }
}
