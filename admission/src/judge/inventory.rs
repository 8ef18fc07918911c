//! What a node's `runtime` inventory says of its machine, beyond its packages, files and workload.

use std::collections::BTreeSet;
use std::fmt::Display;

use plumbline_contracts::observed::{
    GroupFacts, GuestFacts, InventoryFacts, Observed, PathFacts, UnitFacts, UserFacts,
};
use plumbline_contracts::{Concern, Username, printable};
use plumbline_projection::{Item, Listener, LocalGroup, LocalUser, Node, Owner, PathEntry, Unit};

use super::{At, Finding, Judge, UNREPORTED, list};
use crate::Subject;

/// The finding on a guest that says nothing of its inventory.
pub(super) fn not_reported() -> Finding {
    Finding::Unknown("its agent is too old to check an inventory; replace the machine".to_owned())
}

/// The parts of one entry that are stated, each in words as it is planned and as it was seen.
#[derive(Default)]
struct Comparison {
    expected: Vec<String>,
    observed: Vec<String>,
}

impl Comparison {
    fn value(&mut self, label: &str, stated: Option<impl Display>, seen: impl Display) {
        if let Some(stated) = stated {
            self.expected.push(format!("{label} {stated}").trim_start().to_owned());
            self.observed.push(format!("{label} {seen}").trim_start().to_owned());
        }
    }

    fn flag(&mut self, is_stated: bool, holds: bool, [yes, no]: [&str; 2]) {
        if is_stated {
            self.value("", Some(yes), if holds { yes } else { no });
        }
    }

    fn owner(&mut self, [name, id]: [&str; 2], stated: &Owner, seen: &(u32, String)) {
        self.value(name, stated.name.as_ref(), &seen.1);
        self.value(id, stated.id, seen.0);
    }

    /// Others than the `stated` ones do not count.
    fn among(&mut self, label: &str, stated: &BTreeSet<Username>, seen: &BTreeSet<String>) {
        if !stated.is_empty() {
            let held = stated.iter().filter(|name| seen.contains(name.as_str()));
            self.value(label, Some(list(stated)), list(held));
        }
    }
}

fn words(parts: &[String]) -> String {
    if parts.is_empty() { "present".to_owned() } else { printable(&parts.join(", ")) }
}

fn path(planned: &PathEntry, seen: &PathFacts) -> Comparison {
    let mut parts = Comparison::default();
    let octal = |mode| format!("{mode:04o}");
    parts.value("", planned.kind.as_ref(), &seen.kind);
    parts.value("mode", planned.mode.map(octal), octal(seen.mode));
    parts.owner(["owner", "uid"], &planned.owner, &seen.owner);
    parts.owner(["group", "gid"], &planned.group, &seen.group);
    parts.value("size", planned.size, seen.size);
    // The digest of a short secret would give it away.
    let content = ["the stated content", "other content"];
    parts.flag(planned.digest.is_some(), planned.digest == seen.digest, content);
    parts
}

fn user(planned: &LocalUser, seen: &UserFacts) -> Comparison {
    let mut parts = Comparison::default();
    parts.value("uid", planned.uid, seen.uid);
    parts.owner(["group", "gid"], &planned.group, &seen.group);
    let groups = seen.groups.iter().chain([&seen.group.1]).cloned().collect();
    parts.among("also in", &planned.groups, &groups);
    parts.value("comment", planned.gecos.as_ref(), &seen.gecos);
    parts.value("home", planned.home.as_ref(), &seen.home);
    parts.value("shell", planned.shell.as_ref(), &seen.shell);
    parts.flag(planned.has_no_login, LocalUser::bars(&seen.shell), ["no login", "may log in"]);
    parts.flag(planned.is_locked, seen.is_locked, ["locked", "not locked"]);
    parts.flag(planned.is_disabled, seen.is_disabled, ["disabled", "not disabled"]);
    parts
}

fn group(planned: &LocalGroup, seen: &GroupFacts) -> Comparison {
    let mut parts = Comparison::default();
    parts.value("gid", planned.gid, seen.gid);
    parts.among("members", &planned.members, &seen.members);
    parts
}

fn unit(planned: &Unit, seen: &UnitFacts) -> Comparison {
    let mut parts = Comparison::default();
    parts.value("", planned.load.as_ref(), &seen.load);
    parts.value("", planned.enabled.as_ref(), &seen.enabled);
    parts.value("", planned.active.as_ref(), &seen.active);
    parts
}

fn subject(kind: &str, name: impl Display) -> Subject {
    Subject::Other(printable(&format!("{kind} {name}")))
}

impl Judge<'_> {
    fn in_inventory(
        &mut self,
        at: At<'_>,
        subject: Subject,
        expected: impl Display,
        seen: &Observed<GuestFacts>,
        find: impl FnOnce(&InventoryFacts) -> Finding,
    ) {
        self.check(at, subject, expected, seen, |it| {
            it.inventory.as_deref().map_or_else(not_reported, find)
        });
    }

    /// `look` gives the thing's facts, or the finding if there are none.
    fn compare<F: Default>(
        &mut self,
        at: At<'_>,
        subject: Subject,
        seen: &Observed<GuestFacts>,
        look: impl FnOnce(&InventoryFacts) -> Result<&F, Finding>,
        compare: impl Fn(&F) -> Comparison,
    ) {
        let expected = words(&compare(&F::default()).expected);
        self.in_inventory(at, subject, expected, seen, |facts| match look(facts).map(&compare) {
            Ok(parts) => Finding::of(parts.expected == parts.observed, words(&parts.observed)),
            Err(finding) => finding,
        });
    }

    pub(super) fn entry<'a>(
        &mut self,
        at: impl Fn(Concern) -> At<'a>,
        item: &Item,
        seen: &Observed<GuestFacts>,
    ) {
        fn found<F>(answer: Option<&Option<F>>) -> Result<&F, Finding> {
            answer.ok_or(UNREPORTED)?.as_ref().ok_or(Finding::Missing)
        }
        let about = Subject::of_item(item);
        match item {
            Item::Path(it) if !it.is_present => {
                let at = at(Concern::ContentPlacement);
                self.in_inventory(at, about, "nothing", seen, |facts| {
                    match facts.paths.get(it.path.as_str()) {
                        None => UNREPORTED,
                        Some(None) => Finding::of(true, "nothing"),
                        Some(Some(found)) => Finding::of(false, format_args!("a {}", found.kind)),
                    }
                });
            }
            Item::Path(it) => self.compare(
                at(Concern::ContentPlacement),
                about,
                seen,
                |facts| match found(facts.paths.get(it.path.as_str()))? {
                    file if it.digest.is_some() && file.kind == "file" && file.digest.is_none() => {
                        Err(Finding::Unknown("it is over 1 GiB, or cannot be read".to_owned()))
                    }
                    found => Ok(found),
                },
                |found| path(it, found),
            ),
            Item::User(it) => self.compare(
                at(Concern::AccountPlacement),
                about,
                seen,
                |facts| found(facts.users.get(it.name.as_str())),
                |found| user(it, found),
            ),
            Item::Group(it) => self.compare(
                at(Concern::AccountPlacement),
                about,
                seen,
                |facts| found(facts.groups.get(it.name.as_str())),
                |found| group(it, found),
            ),
            Item::Unit(it) => self.compare(
                at(Concern::FeatureBinding),
                about,
                seen,
                |facts| match facts.units.get(&it.name).ok_or(UNREPORTED)? {
                    Err(cause) => Err(Finding::Unknown(cause.clone())),
                    Ok(found) if found.load == "not-found" && it.load.is_none() => {
                        Err(Finding::Missing)
                    }
                    Ok(found) => Ok(found),
                },
                |found| unit(it, found),
            ),
        }
    }

    pub(super) fn listeners_and_routes(
        &mut self,
        at: At<'_>,
        node: &Node,
        seen: &Observed<GuestFacts>,
    ) {
        for listener in &node.listeners {
            let (name, bound) = match listener {
                Listener::Unix(path) => (path.to_string(), &[][..]),
                Listener::Port { protocol, port, bound } => {
                    (format!("{port}/{protocol}"), &**bound)
                }
            };
            let expected = if bound.is_empty() { "listening".to_owned() } else { list(bound) };
            self.in_inventory(at, subject("socket", name), expected, seen, |facts| {
                let addresses = listener.addresses(facts);
                match listener {
                    _ if !listener.is_open(facts) => Finding::Missing,
                    Listener::Unix(_) => Finding::of(true, "listening"),
                    Listener::Port { .. } => Finding::of(
                        bound.iter().all(|it| it.holds_of(&addresses)),
                        format_args!("on {}", list(&addresses)),
                    ),
                }
            });
        }
        for route in &node.http_routes {
            let statuses: Vec<_> = route.statuses.iter().map(u16::to_string).collect();
            let expected = format!("status {}", statuses.join(" or "));
            let subject = subject("GET", format_args!(":{}{}", route.port, route.path));
            self.in_inventory(at, subject, expected, seen, |facts| match route.answer(facts) {
                None => Finding::Unknown("the routes before it took all the time".to_owned()),
                Some(Err(cause)) => Finding::of(false, cause),
                Some(Ok(status)) => {
                    Finding::of(route.statuses.contains(status), format_args!("status {status}"))
                }
            });
        }
    }
}
