//! Fires events, and delivers their injects.

use super::{Planned, Planner, Work};
use crate::log::{Cue, Delivery, Event};

impl Planner<'_> {
    pub(super) fn fire_events(&mut self) -> Planned {
        let mut due_now = Vec::new();
        for (script, events) in self.exercise.scripts.iter().map(|(key, it)| (key, &it.events)) {
            for event in events.keys() {
                let cue = Cue { script: script.clone(), event: event.clone() };
                if !self.judge.cues.over.contains_key(&cue)
                    && let Some((due, ends)) = self.judge.times_of(&cue)
                    && self.has_come(due)
                {
                    due_now.push((due, ends, cue));
                }
            }
        }
        due_now.sort();
        for (_, ends, cue) in due_now {
            if self.judge.all_hold(&self.exercise.events[&cue.event].guards, 0) {
                self.record(Event::Fired(cue))?;
            } else if self.has_come(ends) {
                self.record(Event::Lapsed(cue))?;
            }
        }
        Ok(())
    }

    pub(super) fn deliver_injects(&mut self) -> Planned {
        for cue in self.judge.cues.firing.keys().cloned().collect::<Vec<_>>() {
            let Some((turn, address)) = self.judge.turn_of(&cue) else { continue };
            let address = address.clone();
            let inject = &self.exercise.injects[&address];
            if inject.is_a_message() {
                self.record(Event::Announced { cue, inject: address })?;
                continue;
            }
            for instance in inject.recipients.keys() {
                if self.judge.state_of(&cue, turn, Some(instance)).is_none() {
                    let delivery = Delivery {
                        cue: cue.clone(),
                        inject: address.clone(),
                        instance: instance.clone(),
                    };
                    self.record(Event::InjectStarted(delivery.clone()))?;
                    self.turn.work.push(Work::Inject(delivery));
                }
            }
        }
        Ok(())
    }
}
