//! A node's `setup` steps, its `health` command, and the files that are placed once.

use plumbline_contracts::observed::{GuestFacts, Health, Observed};
use plumbline_contracts::{Concern, GuestPath, Strength};
use plumbline_projection::{File, Node};

use crate::judge::{At, Finding, Judge, Observer, UNREPORTED};
use crate::leaks::scrub_variables;
use crate::{Subject, Verdict};

const HAS_RUN: &str = "run on this disk";
const PLACED_ONCE: &str = "placed once";

impl Judge<'_> {
    pub(super) fn hooks(&mut self, at: At<'_>, node: &Node, seen: &Observed<GuestFacts>) {
        let runs_nothing = matches!(seen, Observed::Value(facts, strength)
            if facts.hooks.setup.is_none() && *strength <= Strength::Driver);
        let not_run = "not run: this backend runs no commands";
        // Like a file, what a step did is on the disk, and doing it again may cost somebody's work.
        let on_disk = at.about(Concern::ContentPlacement, Observer::Guest);
        for step in &node.hooks.setup {
            let subject = Subject::Setup(step.name.clone());
            let record = seen.value().and_then(|facts| facts.hooks.setup.as_ref());
            let finding = match record.map(|steps| steps.get(&step.name)) {
                None if runs_nothing => {
                    self.unverifiable(on_disk, subject, HAS_RUN, not_run, seen);
                    continue;
                }
                Some(Some(id)) if *id == step.id() => {
                    let words = "run on this disk; only `health` can verify what it did";
                    self.unverifiable(on_disk, subject, HAS_RUN, words, seen);
                    continue;
                }
                None => UNREPORTED,
                Some(None) => Finding::of(false, "not run"),
                Some(Some(_)) => Finding::of(false, "another version has run"),
            };
            self.check(on_disk, subject, HAS_RUN, seen, |_| finding);
        }
        if node.hooks.health.is_none() {
            return;
        }
        let at = at.about(Concern::Service, Observer::Guest);
        if runs_nothing {
            return self.unverifiable(at, Subject::HealthCommand, "healthy", not_run, seen);
        }
        let secrets = self.secrets;
        self.check(at, Subject::HealthCommand, "healthy", seen, |facts| {
            match &facts.hooks.health {
                Health::Healthy => Finding::of(true, "healthy"),
                Health::Unhealthy(how) => {
                    Finding::of(false, format_args!("unhealthy: {}", scrub_variables(how, secrets)))
                }
                _ => UNREPORTED,
            }
        });
    }

    /// Checks `file` by the guest's record, if it is the participant's by now. Says whether it is.
    pub(in crate::judge) fn given_file(
        &mut self,
        at: At<'_>,
        file: &File,
        node: &Node,
        seen: &Observed<GuestFacts>,
    ) -> bool {
        let given = seen.value().and_then(|facts| facts.hooks.placed_once.get(&file.path));
        if given.is_none() || !node.hooks.is_placed_once(&file.path) {
            return false;
        }
        let planned = self.kind_of(&file.body);
        self.given(at, &file.path, given == planned.as_ref(), seen);
        true
    }

    /// `is_current` says whether what was placed at `path` is what its source is now.
    pub(in crate::judge) fn given(
        &mut self,
        at: At<'_>,
        path: &GuestPath,
        is_current: bool,
        seen: &Observed<GuestFacts>,
    ) {
        let subject = Subject::File(path.clone());
        if is_current {
            let words = "recorded as placed, and the participant's since";
            self.check(at, subject, PLACED_ONCE, seen, |_| Finding::of(true, words));
        } else {
            let words = "placed from an earlier source, and the participant's since";
            self.unverifiable(at, subject, PLACED_ONCE, words, seen);
        }
    }

    /// Lists what is no drift, and yet must not count as verified.
    fn unverifiable(
        &mut self,
        at: At<'_>,
        subject: Subject,
        expected: &str,
        observed: &str,
        seen: &Observed<GuestFacts>,
    ) {
        let Observed::Value(_, strength) = seen else { return };
        let words = (subject, expected.to_owned(), observed.to_owned());
        self.record(at, words, Verdict::Unverified, *strength, None);
    }
}
