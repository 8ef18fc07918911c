//! Events that fire or lapse, their injects, and the windows that they open.

use std::collections::BTreeMap;
use std::sync::Arc;

use plumbline_contracts::{Address, InstanceName};

use super::readings::ending_of;
use super::timeline::shortened;
use super::{Checked, Flaw, Judge, Unsound};
use crate::log::{Cue, Delivery, Effect};
use crate::model::{Window, name_of};
use crate::{InjectResult, InjectState, Millis, MomentKind, Tone};

#[derive(Debug, Default)]
pub(crate) struct Cues {
    /// When each fired. One that has lapsed has no time.
    pub(crate) over: BTreeMap<Cue, Option<Millis>>,
    /// For each that has injects left, how many are over.
    pub(crate) firing: BTreeMap<Cue, usize>,
    /// Where in `injects` each is. A message has no instance.
    begun: BTreeMap<(Cue, usize, Option<InstanceName>), usize>,
    pub(super) injects: Vec<InjectResult>,
}

/// A window, as far as it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    /// Its objective is not timed.
    Always,
    /// It waits for the clock, or for an event.
    NotYet,
    Timed {
        opens: Millis,
        closes: Millis,
    },
    /// No event is left that could open it.
    Never,
}

impl Judge {
    /// When `cue` is due, and when its script ends.
    pub(crate) fn times_of(&self, cue: &Cue) -> Option<(Millis, Millis)> {
        let script = self.exercise.scripts.get(&cue.script)?;
        Some((self.clock? + script.events.get(&cue.event)?, self.clock? + script.ends))
    }

    fn awaited(&self, cue: &Cue) -> Result<(Millis, Millis), Unsound> {
        let script = self.planned(&self.exercise.scripts, &cue.script)?;
        self.planned(&script.events, &cue.event)?;
        let is_open = !self.cues.over.contains_key(cue) && !self.is_cancelling;
        let times = self.times_of(cue).filter(|_| is_open);
        times.ok_or_else(|| self.unsound(Flaw::OutOfTurn, &cue.event, "has an event out of turn"))
    }

    pub(super) fn fire(&mut self, cue: &Cue) -> Checked {
        let (due, _) = self.awaited(cue)?;
        self.in_turn(self.at >= due, &cue.event, "fires an event before it is due")?;
        let exercise = Arc::clone(&self.exercise);
        if let Some(doubt) = self.rely_on(&exercise.events[&cue.event].guards, 0).first() {
            let fault = format_args!("fires an event although {doubt}");
            return Err(self.unsound(Flaw::NoReading, &cue.event, fault));
        }
        self.cues.over.insert(cue.clone(), Some(self.at));
        self.cues.firing.insert(cue.clone(), 0);
        self.note(MomentKind::Event, name_of(&cue.event), "fired", "", Tone::Plain);
        self.go_on(cue);
        Ok(())
    }

    pub(super) fn lapse(&mut self, cue: &Cue) -> Checked {
        let (_, ends) = self.awaited(cue)?;
        let exercise = Arc::clone(&self.exercise);
        let doubts = self.rely_on(&exercise.events[&cue.event].guards, 0);
        self.in_turn(
            self.at >= ends && !doubts.is_empty(),
            &cue.event,
            "drops an event that could fire",
        )?;
        self.cues.over.insert(cue.clone(), None);
        self.note(
            MomentKind::Event,
            name_of(&cue.event),
            "lapsed",
            &doubts.join("; "),
            Tone::Unknown,
        );
        Ok(())
    }

    /// The inject whose turn it is, and its place in its event's list.
    pub(crate) fn turn_of(&self, cue: &Cue) -> Option<(usize, &Address)> {
        let turn = *self.cues.firing.get(cue)?;
        Some((turn, self.exercise.events[&cue.event].injects.get(turn)?))
    }

    pub(crate) fn state_of(
        &self,
        cue: &Cue,
        turn: usize,
        instance: Option<&InstanceName>,
    ) -> Option<InjectState> {
        let index = self.cues.begun.get(&(cue.clone(), turn, instance.cloned()))?;
        Some(self.cues.injects[*index].state)
    }

    /// Passes over the injects of `cue` that have ended everywhere.
    fn go_on(&mut self, cue: &Cue) {
        while let Some((turn, address)) = self.turn_of(cue) {
            let inject = &self.exercise.injects[address];
            let has_ended =
                |on| self.state_of(cue, turn, on).is_some_and(|it| it != InjectState::Running);
            let is_over = if inject.is_a_message() {
                has_ended(None)
            } else {
                inject.recipients.keys().all(|instance| has_ended(Some(instance)))
            };
            if !is_over {
                return;
            }
            self.cues.firing.insert(cue.clone(), turn + 1);
        }
        self.cues.firing.remove(cue);
    }

    fn begin(
        &mut self,
        cue: &Cue,
        address: &Address,
        instance: Option<&InstanceName>,
    ) -> Result<usize, Unsound> {
        let inject = self.planned(&self.exercise.injects, address)?;
        let fits = match instance {
            Some(instance) => !inject.is_a_message() && inject.recipients.contains_key(instance),
            None => inject.is_a_message(),
        };
        let turn = match self.turn_of(cue) {
            Some((turn, due))
                if fits && due == address && self.state_of(cue, turn, instance).is_none() =>
            {
                turn
            }
            _ => {
                return Err(self.unsound(
                    Flaw::OutOfTurn,
                    address,
                    "runs an inject twice, or out of turn",
                ));
            }
        };
        let index = self.cues.injects.len();
        self.cues.injects.push(InjectResult {
            name: name_of(address).to_owned(),
            event: name_of(&cue.event).to_owned(),
            instance: instance.cloned(),
            to: inject.to.clone(),
            at: self.at,
            state: InjectState::Running,
            status: None,
            detail: String::new(),
        });
        self.cues.begun.insert((cue.clone(), turn, instance.cloned()), index);
        Ok(index)
    }

    pub(super) fn announce(&mut self, cue: &Cue, inject: &Address) -> Checked {
        let index = self.begin(cue, inject, None)?;
        let message = self.exercise.injects[inject].description.clone();
        self.settle(index, InjectState::Announced, message);
        self.go_on(cue);
        Ok(())
    }

    pub(super) fn start_inject(
        &mut self,
        Delivery { cue, inject, instance }: &Delivery,
    ) -> Checked {
        self.begin(cue, inject, Some(instance))?;
        self.note(
            MomentKind::Inject,
            name_of(inject),
            format_args!("started on {instance}"),
            "",
            Tone::Plain,
        );
        Ok(())
    }

    pub(super) fn end_inject(&mut self, delivery: &Delivery, effect: &Effect) -> Checked {
        let Delivery { cue, inject, instance } = delivery;
        let turn = self.turn_of(cue).filter(|(_, due)| *due == inject);
        let index = turn.and_then(|(turn, _)| {
            self.cues.begun.get(&(cue.clone(), turn, Some(instance.clone())))
        });
        let index = match index {
            Some(&index) if self.cues.injects[index].state == InjectState::Running => index,
            _ => {
                return Err(self.unsound(
                    Flaw::OutOfTurn,
                    inject,
                    "ends an inject that is not running",
                ));
            }
        };
        let (state, detail) = match effect {
            Effect::Exited(exit) if exit.status == 0 => (InjectState::Applied, exit.output.clone()),
            Effect::Exited(exit) => (InjectState::Failed, ending_of(exit)),
            Effect::Copied(folder) => (InjectState::Applied, format!("copied to {folder}")),
            Effect::Failed(cause) => (InjectState::Failed, cause.clone()),
        };
        if let Effect::Exited(exit) = effect {
            self.cues.injects[index].status = Some(exit.status);
        }
        self.settle(index, state, shortened(&detail));
        self.go_on(cue);
        Ok(())
    }

    fn settle(&mut self, index: usize, state: InjectState, detail: String) {
        let inject = &mut self.cues.injects[index];
        inject.state = state;
        inject.detail.clone_from(&detail);
        let what = match &inject.instance {
            Some(instance) => format!("{state} on {instance}"),
            None if inject.to.is_empty() => state.to_string(),
            None => format!("{state} to {}", inject.to.join(", ")),
        };
        let tone = match state {
            InjectState::Announced | InjectState::Running => Tone::Plain,
            InjectState::Applied => Tone::Good,
            InjectState::Failed => Tone::Bad,
            InjectState::Unknown => Tone::Unknown,
        };
        let name = inject.name.clone();
        self.note(MomentKind::Inject, &name, what, &detail, tone);
    }

    /// Gives up on the injects that are running, since nothing hears them end.
    pub(super) fn lose_injects(&mut self) {
        for index in 0..self.cues.injects.len() {
            if self.cues.injects[index].state == InjectState::Running {
                self.settle(
                    index,
                    InjectState::Unknown,
                    "the run was cut short while it ran".to_owned(),
                );
            }
        }
        for cue in self.cues.firing.keys().cloned().collect::<Vec<_>>() {
            self.go_on(&cue);
        }
    }

    pub(crate) fn is_injecting(&self) -> bool {
        self.cues.injects.iter().any(|inject| inject.state == InjectState::Running)
    }

    pub(super) fn cues_are_over(&self) -> bool {
        let planned: usize = self.exercise.scripts.values().map(|script| script.events.len()).sum();
        self.cues.over.len() == planned && self.cues.firing.is_empty()
    }

    /// The window of `objective`.
    pub(crate) fn period(&self, objective: &Address) -> Period {
        let Some(window) = &self.exercise.objectives[objective].window else {
            return Period::Always;
        };
        let Some(clock) = self.clock else { return Period::NotYet };
        let cues = match window {
            Window::Fixed { opens, closes } => {
                return Period::Timed { opens: clock + opens, closes: clock + closes };
            }
            Window::FromFirst(cues) => cues,
        };
        let fired = cues.iter().filter_map(|cue| Some(((*self.cues.over.get(cue)?)?, cue)));
        match fired.min() {
            Some((opens, cue)) => {
                let closes = clock + self.exercise.scripts[&cue.script].ends;
                Period::Timed { opens, closes: closes.max(opens) }
            }
            None if cues.iter().all(|cue| self.cues.over.contains_key(cue)) => Period::Never,
            None => Period::NotYet,
        }
    }
}
