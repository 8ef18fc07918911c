//! `class`: a range and a link for each student or team, and the commands that act on them all.

mod collect;
mod contents;
mod create;
mod links;
mod scores;

use plumbline_contracts::RangeName;
use plumbline_runtime::{Monitor, Seat};
use plumbline_service::view::SeatView;
use plumbline_service::{ErrorKind, Service};

use super::each::{self, Done};
use super::lifecycle::with_the_reserve;
use crate::args::{ClassCommand, WhichSeats};
use crate::failure::{Failure, Result};
use crate::progress::Watcher;
use crate::roster::same;
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn run(settings: &Settings, command: ClassCommand) -> Result<u8> {
    match command {
        ClassCommand::Create(options) => create::create(settings, *options).await,
        ClassCommand::List { class } => list(settings, class).await,
        ClassCommand::Link { class, seats, links, .. } => {
            let class = Class::open(settings, WhichSeats { class, seats }).await?;
            links::renew(settings, &class, &links).await
        }
        ClassCommand::Collect { which, from, to } => {
            collect::collect(settings, &Class::open(settings, which).await?, &from, &to).await
        }
        ClassCommand::Scores { which, run } => {
            scores::scores(settings, &Class::open(settings, which).await?, run).await
        }
        ClassCommand::Stop(which) => {
            let class = Class::open(settings, which).await?;
            let stop = async |seat: &Seat, monitor: &Monitor| {
                class.service.stop(&seat.range, None, monitor).await?;
                Ok("stopped".to_owned())
            };
            each::show(settings, &class.each(stop).await)
        }
        ClassCommand::Start(which) => {
            let class = Class::open(settings, which).await?;
            let start = async |seat: &Seat, monitor: &Monitor| {
                class.service.start(&seat.range, None, monitor).await?;
                Ok("started".to_owned())
            };
            each::show(settings, &class.each(start).await)
        }
        ClassCommand::Destroy { which, yes } => {
            destroy(settings, &Class::open(settings, which).await?, yes).await
        }
    }
}

/// Those seats of a class that a command is about.
struct Class {
    service: Box<dyn Service>,
    name: RangeName,
    seats: Vec<Seat>,
}

impl Class {
    async fn open(settings: &Settings, which: WhichSeats) -> Result<Self> {
        let service = app::service(settings).await?;
        let name = which.class;
        let all = of_class(service.seats().await?, &name);
        if all.is_empty() {
            let place = settings.place();
            return Err(Failure::failed(format!(
                "there is no class `{name}` {place}; `plumbline class list` shows the classes"
            )));
        }
        let mut seats: Vec<_> = all.into_iter().map(|view| view.seat).collect();
        let chosen =
            which.seats.iter().map(|word| find(&seats, word)).collect::<Result<Vec<_>>>()?;
        seats.retain(|seat| chosen.is_empty() || chosen.contains(&seat.range));
        Ok(Self { service, name, seats })
    }

    /// Does `work` for each seat, a few at a time. It returns what became of the seat.
    async fn each(&self, work: impl AsyncFn(&Seat, &Monitor) -> Result<String>) -> Vec<Done> {
        let watcher = Watcher::of_many();
        watcher.catch_signals();
        let work = async |seat: &Seat| work(seat, &watcher.monitor).await;
        each::run(&self.seats, each::at_once(), &watcher.monitor, work).await
    }
}

fn of_class(mut seats: Vec<SeatView>, class: &RangeName) -> Vec<SeatView> {
    seats.retain(|view| view.seat.class == *class);
    // `CLASS-100` comes after `CLASS-99`.
    seats.sort_by_key(|view| view.seat.range.as_str().len());
    seats
}

/// The range of the one seat that `word` names.
fn find(seats: &[Seat], word: &str) -> Result<RangeName> {
    let is_named = |seat: &&Seat| {
        let names = [seat.range.as_str(), &seat.name].into_iter().chain(seat.id.as_deref());
        names.into_iter().any(|name| same(name, word))
    };
    match seats.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [seat] => Ok(seat.range.clone()),
        [] => {
            Err(Failure::failed(format!("no seat is `{word}`; `plumbline class list` shows them")))
        }
        _ => Err(Failure::failed(format!("several seats are `{word}`; name one by its range"))),
    }
}

async fn list(settings: &Settings, class: Option<RangeName>) -> Result<u8> {
    let service = app::service(settings).await?;
    let seats = match &class {
        Some(class) => of_class(service.seats().await?, class),
        None => service.seats().await?,
    };
    let if_none = format!("there is no such class {}", settings.place());
    let header = ["CLASS", "RANGE", "STATE", "NAME", "ID"];
    show::list(settings, &seats, &if_none, header, |SeatView { seat, range, .. }| {
        let state = range.as_ref().map_or("not built".to_owned(), |it| it.state.to_string());
        let id = seat.id.clone().unwrap_or_default();
        [seat.class.to_string(), seat.range.to_string(), state, seat.name.clone(), id]
    })
}

async fn destroy(settings: &Settings, class: &Class, yes: bool) -> Result<u8> {
    let Class { service, name, seats } = class;
    let count = show::count(seats.len(), "seat");
    terminal::confirm(&format!("destroy {count} of `{name}`, with all the work in them"), yes)?;
    let destroy = async |seat: &Seat, monitor: &Monitor| {
        // The seat goes last, so that a range which is left is still found by its class.
        match service.destroy(&seat.range, monitor).await {
            // It was never built.
            Err(error) if error.kind == ErrorKind::NotFound => {}
            destroyed => destroyed?,
        }
        service.remove_seat(&seat.range).await?;
        Ok("destroyed".to_owned())
    };
    let destroy = async |seat: &Seat, monitor: &Monitor| {
        with_the_reserve(async || destroy(seat, monitor).await).await
    };
    each::show(settings, &class.each(destroy).await)
}
