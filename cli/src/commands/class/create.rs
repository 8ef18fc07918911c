//! `class create`: builds the seats that a roster has and the class lacks.

use std::collections::BTreeSet;

use plumbline_contracts::RangeName;
use plumbline_runtime::{Participation, Seat};
use plumbline_service::request::Purpose;
use plumbline_service::view::{PlanView, SeatView};
use plumbline_service::{Planned, Service};

use super::contents::{Contents, require_user};
use super::{links, of_class};
use crate::args::{Change, NewClass, Source};
use crate::backends::CommandBackends;
use crate::commands::apply::Planner;
use crate::commands::each;
use crate::failure::{Failure, Result};
use crate::input::{Input, Text};
use crate::progress::Watcher;
use crate::roster::{self, RosterEntry};
use crate::settings::Settings;
use crate::{app, show, terminal};

/// A seat that lacks its range or its first link.
struct Unfinished {
    seat: Seat,
    holder: RosterEntry,
    is_built: bool,
}

impl each::Subject for Unfinished {
    fn range(&self) -> &RangeName {
        &self.seat.range
    }

    fn holder(&self) -> Option<&str> {
        Some(&self.seat.name)
    }
}

pub(super) async fn create(settings: &Settings, options: NewClass) -> Result<u8> {
    let NewClass { class, file, roster, reading, allowed, links, jobs } = options;
    let holders = roster::read(&roster)?;
    if !file.is_file() && !file.is_dir() {
        let reason = "is no file or folder; it is read for each seat, so it cannot be a pipe";
        return Err(Failure::usage(format!("{} {reason}", file.display())));
    }
    let change = Change::of(Source { file: Some(file), reading });
    let service = app::service_with_store(settings, CommandBackends::new(settings)).await?;
    let watcher = Watcher::of_many();
    let builder = Builder { service: &*service, class: &class, change: &change, watcher: &watcher };
    let mut allowed = Participation::from(allowed);
    let mut seats = builder.unfinished_seats(holders, &allowed).await?;
    let Some(first) = seats.iter().min_by_key(|it| it.is_built) else {
        terminal::tell(&format!(
            "everybody on the roster has a seat in `{class}`; nothing was changed"
        ));
        return links::show(settings, &[], None);
    };
    let missing = seats.iter().filter(|it| !it.is_built).count();
    let contents = if missing > 0 {
        builder.preview(&first.seat.range, missing).await?
    } else {
        Contents::of(&*service, &first.seat.range).await?
    };
    allowed.instances = contents.instances(allowed.instances)?;
    for Unfinished { seat, .. } in seats.iter_mut().filter(|it| !it.seat.has_had_a_link) {
        contents.require_one_briefing(&allowed)?;
        seat.participation = allowed.clone();
    }

    // The first goes alone: it gets the images, and a fault that all would have stops the rest.
    let (first, rest) = seats.split_at(1);
    let finish = async |it: &Unfinished| builder.finish(&it.seat).await;
    watcher.catch_signals();
    let mut done = each::run(first, 1, &watcher.monitor, finish).await;
    if !done[0].ok {
        return Err(Failure::failed("the first seat failed, so no other was begun"));
    }
    require_user(&*service, &first[0].seat).await?;
    watcher.catch_signals();
    let at_once = jobs.map_or_else(each::at_once, Into::into);
    done.extend(each::run(rest, at_once, &watcher.monitor, finish).await);

    let failure = each::failures(&done).map(|it| it + "; run the command again to try those");
    let due = seats.iter().zip(&done).filter(|(it, done)| done.ok && !it.seat.has_had_a_link);
    let due = due.map(|(it, _)| (&it.seat, &it.holder));
    links::hand_out(settings, &*service, due, &links, failure).await
}

struct Builder<'a> {
    service: &'a dyn Service,
    class: &'a RangeName,
    change: &'a Change,
    watcher: &'a Watcher,
}

impl Builder<'_> {
    async fn unfinished_seats(
        &self,
        holders: Vec<RosterEntry>,
        allowed: &Participation,
    ) -> Result<Vec<Unfinished>> {
        let all = self.service.seats().await?;
        let mut taken: BTreeSet<_> = all.iter().map(|it| it.seat.range.clone()).collect();
        let mut known = of_class(all, self.class);
        require_clear_matches(&holders, &known)?;
        taken.extend(self.service.ranges().await?.into_iter().map(|it| it.range));
        let mut unfinished = Vec::new();
        let mut finished = Vec::new();
        for holder in holders {
            let own = known.iter().position(|it| holder.is(&it.seat.name, it.seat.id.as_deref()));
            let (seat, is_built) = match own.map(|at| known.remove(at)) {
                Some(SeatView { seat, range: None, .. }) => (seat, false),
                Some(SeatView { seat, .. }) => {
                    // An apply that was killed leaves a range with no machine.
                    let status = self.service.status(&seat.range).await?;
                    (seat, !status.instances.is_empty())
                }
                None => (self.new_seat(&holder, &mut taken)?, false),
            };
            if is_built && seat.has_had_a_link {
                finished.push(seat);
            } else {
                unfinished.push(Unfinished { seat, holder, is_built });
            }
        }
        share_the_disk(&mut unfinished, finished.iter().chain(known.iter().map(|it| &it.seat)));
        // The first is checked for all, so it must be one that gets this command's rights.
        unfinished.sort_by_key(|it| it.seat.has_had_a_link);
        tell_what_is_left_alone(&finished, &known, allowed);
        Ok(unfinished)
    }

    fn new_seat(&self, holder: &RosterEntry, taken: &mut BTreeSet<RangeName>) -> Result<Seat> {
        let class = self.class;
        let mut number = 0;
        let range = loop {
            number += 1;
            let range = RangeName::new(format!("{class}-{number:02}"));
            let range = range
                .map_err(|error| Failure::usage(format!("{error}; shorten the class's name")))?;
            if taken.insert(range.clone()) {
                break range;
            }
        };
        let mut seat =
            Seat::new(class.clone(), range, holder.name.clone(), Participation::default());
        seat.id.clone_from(&holder.id);
        Ok(seat)
    }

    /// Refuses what would fail for `copies` seats, and returns what a seat would have.
    async fn preview(&self, range: &RangeName, copies: usize) -> Result<Contents> {
        let (planned, remarks) =
            self.plan(range, Purpose::Preview, u32::try_from(copies).ok()).await?;
        let PlanView { impacts, ports, memory_mib, briefed, .. } = planned.view;
        if let Some(port) = ports.iter().find_map(|port| port.published) {
            return Err(Failure::usage(format!(
                "only one seat could publish the host's port {port}; name only the machine's port, \
                 so that each seat gets a free one"
            )));
        }
        let seats = show::count(copies, "seat");
        let machines = show::count(impacts.len(), "machine");
        terminal::tell(&format!(
            "building {seats}, each with {machines} and {memory_mib} MiB of RAM\n{remarks}"
        ));
        Ok(Contents { machines: impacts.into_keys().collect(), briefed })
    }

    async fn plan(
        &self,
        range: &RangeName,
        purpose: Purpose,
        copies: Option<u32>,
    ) -> Result<(Planned, String)> {
        let source = &self.change.source;
        let text = Text::load(source)?;
        let file = text.file().to_owned();
        // Under the class's name, all seats of a Compose project share its built images.
        let Input::Description(description) =
            text.read(Some(self.class), source.reading.variables())?
        else {
            return Err(Failure::usage(
                "a class is made from a scenario or a Compose file, and not from a plan",
            ));
        };
        if purpose == Purpose::Preview {
            description.show_warnings();
        }
        let mut planner = Planner::new(self.service, range.clone(), self.change, self.watcher);
        planner.copies = copies;
        planner.of_description(&file, *description, purpose).await
    }

    async fn finish(&self, seat: &Seat) -> Result<String> {
        // Before its range, so that the class finds whatever a kill leaves.
        if !seat.has_had_a_link {
            self.service.add_seat(seat).await?;
        }
        // One that is built has had no link, so nobody works in it, and it gets the scenario as it is now.
        let (Planned { view, handle, .. }, _) =
            self.plan(&seat.range, Purpose::Apply, None).await?;
        if !view.losses.is_empty() {
            let losses = show::plan::losses(&view.losses).join(" and ");
            return Err(Failure::failed(format!(
                "building it would {losses}; destroy the range first"
            )));
        }
        let outcome = handle.apply(false).await?;
        Ok(format!("built{}", show::report::differences(&outcome)))
    }
}

/// A seat that is built or has had a link keeps its share.
fn share_the_disk<'a>(unfinished: &mut [Unfinished], others: impl Iterator<Item = &'a Seat>) {
    let (earlier, newcomers): (Vec<_>, Vec<_>) =
        unfinished.iter_mut().partition(|it| it.is_built || it.seat.has_had_a_link);
    let mut earlier: Vec<&Seat> = earlier.iter().map(|it| &it.seat).collect();
    others.for_each(|seat| earlier.push(seat));
    let parts = Seat::disk_parts_for(newcomers.len(), earlier);
    for newcomer in newcomers {
        newcomer.seat.disk_parts = parts;
    }
}

/// A guess could give one student another's seat, or a second one.
fn require_clear_matches(holders: &[RosterEntry], known: &[SeatView]) -> Result<()> {
    let owns = |holder: &RosterEntry, seat: &Seat| holder.is(&seat.name, seat.id.as_deref());
    let is_new = |holder: &RosterEntry| !known.iter().any(|view| owns(holder, &view.seat));
    for SeatView { seat, .. } in known {
        let Seat { name, range, .. } = seat;
        let is_a_namesake = |it: &RosterEntry| roster::same(&it.name, name) && is_new(it);
        let reason = match holders.iter().filter(|holder| owns(holder, seat)).count() {
            0 if holders.iter().any(is_a_namesake) => {
                "has another id than the roster gives; keep its id, and list a namesake beside it"
            }
            2.. => {
                "has no id, and the roster has several of that name; spell the newcomer's name differently"
            }
            _ => continue,
        };
        return Err(Failure::usage(format!("the seat {range} of `{name}` {reason}")));
    }
    Ok(())
}

fn tell_what_is_left_alone(
    finished: &[Seat],
    off_the_roster: &[SeatView],
    allowed: &Participation,
) {
    if !finished.is_empty() {
        terminal::tell(&format!(
            "left as they are, with their links: {}",
            show::count(finished.len(), "seat")
        ));
    }
    let differs = |seat: &Seat| {
        let mut had = seat.participation.clone();
        if allowed.instances.is_empty() {
            had.instances.clear();
        }
        had != *allowed
    };
    if finished.iter().any(differs) {
        terminal::warn(
            "seats that exist keep the machines, user, briefing and reset that they were given",
        );
    }
    if !off_the_roster.is_empty() {
        let names: Vec<_> = off_the_roster.iter().map(|it| it.seat.name.clone()).collect();
        terminal::tell(&format!(
            "not on this roster, and left as they are: {}",
            show::some(&names)
        ));
    }
}
