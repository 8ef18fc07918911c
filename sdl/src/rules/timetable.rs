//! Rules for injects, events and scripts, and for the windows that objectives have in them.

use std::collections::HashSet;

use super::Rules;
use crate::report::{code, quoted};
use crate::schema::section;
use crate::tree::{Entry, Node};

/// Pairs of a declaration's name and a name that it lists.
type Listed<'a> = HashSet<(&'a str, &'a str)>;

impl<'a> Rules<'a, '_> {
    pub(super) fn timetable(&mut self) {
        let document = self.document;
        for inject in document.section(section::INJECTS) {
            self.together(inject, "from_entity", "to_entities");
        }
        for event in document.section(section::EVENTS) {
            self.expect_preconditions(event.node.items_of("assertions"), "an event");
        }
        let mut cues = Listed::new();
        for script in document.section(section::SCRIPTS) {
            self.bounds(&script.node);
            cues.extend(script.node.entries_of("events").iter().map(|it| (&*script.key, &*it.key)));
        }
        let mut steps = Listed::new();
        for workflow in document.section(section::WORKFLOWS) {
            let own = workflow.node.entries_of("steps").iter();
            steps.extend(own.map(|step| (&*workflow.key, &*step.key)));
        }
        let scheduled: HashSet<&str> = cues.iter().map(|(_, event)| *event).collect();
        // What a script or a story with an error would have held is not known.
        let is_known = [section::SCRIPTS, section::STORIES]
            .iter()
            .all(|section| !document.root().get(section).is_some_and(Node::has_errors));
        for objective in document.section(section::OBJECTIVES) {
            let Some(window) = objective.node.get("window") else { continue };
            if window.has_errors() {
                continue;
            }
            self.window_steps(window, &steps);
            if is_known {
                self.window_times(window, &cues, &scheduled);
            }
        }
    }

    fn bounds(&mut self, script: &Node) {
        let time = |field| script.get(field).and_then(Node::integer);
        let (Some(start), Some(end)) = (time("start_time"), time("end_time")) else { return };
        if end < start {
            let message = format!("the script ends at {end} s, before it starts at {start} s");
            let hint = "both count from the start of the run";
            return self.conflict(script.span_of("end_time"), message, hint);
        }
        for event in script.entries_of("events") {
            let Some(due) = event.node.integer() else { continue };
            if !(start..=end).contains(&due) {
                let name = quoted(&event.key);
                let message =
                    format!("{name} is due at {due} s, outside its script's {start} s to {end} s");
                let hint = "an event's time counts from the start of the run, not of its script";
                self.conflict(event.node.span, message, hint);
            }
        }
    }

    /// A window's scripts are in its stories, and its events in its scripts.
    fn window_times(&mut self, window: &'a Node, cues: &Listed<'_>, scheduled: &HashSet<&str>) {
        let mut scripts: HashSet<&str> = HashSet::new();
        for story in window.items_of("stories") {
            let story = self.document.target_of(story, section::STORIES);
            let listed = story.map_or(&[][..], |story| story.node.items_of("scripts"));
            if !self.affords(listed.len(), window.span) {
                return;
            }
            scripts.extend(listed.iter().filter_map(Node::text));
        }
        let named = window.items_of("scripts");
        for script in named {
            if !scripts.is_empty() && script.text().is_some_and(|it| !scripts.contains(it)) {
                let message = "this script is in none of the window's stories";
                self.conflict(script.span, message, "add it to one, or take it out of the window");
            }
        }
        if !named.is_empty() {
            scripts = named.iter().filter_map(Node::text).collect();
        }
        let events = window.items_of("events");
        if scripts.is_empty() {
            let is_scheduled = |event: &Node| event.text().is_some_and(|it| scheduled.contains(it));
            if let Some(first) = events.first()
                && !events.iter().any(is_scheduled)
            {
                let message = "this window never opens, as no script has any of its events";
                self.conflict(first.span, message, "give the event a time in a script's `events`");
            }
        } else if self.affords(events.len() * scripts.len(), window.span) {
            for event in events {
                let name = event.text().unwrap_or_default();
                if !scripts.iter().any(|script| cues.contains(&(script, name))) {
                    let message = "this event is in none of the window's scripts";
                    let hint = "add it to one, or take it out of the window";
                    self.conflict(event.span, message, hint);
                }
            }
        }
    }

    fn window_steps(&mut self, window: &Node, steps: &Listed<'_>) {
        let listed: HashSet<_> = window.items_of("workflows").iter().map(Node::text).collect();
        for reference in window.items_of("steps") {
            let Some((name, step)) = reference.text().and_then(|it| it.rsplit_once('.')) else {
                continue;
            };
            let workflow = self.document.find(section::WORKFLOWS, name);
            let declared = workflow.map_or(&[][..], |it| it.node.entries_of("steps"));
            if !listed.contains(&Some(name)) {
                let message = format!("{} is not one of the window's workflows", quoted(name));
                self.conflict(reference.span, message, "add it to the window's `workflows`");
            } else if !declared.is_empty() && !steps.contains(&(name, step)) {
                let message = format!("{} has no step {}", quoted(name), quoted(step));
                let names = declared.iter().map(|it: &Entry| &*it.key);
                let hint = self.report.suggest(step, names, "name one of its `steps`");
                self.report.error(code::REFERENCE, reference.span, message, hint);
            }
        }
    }
}
