//! The process that a machine's container image is run for.

use std::fmt::Display;
use std::path::Path;

use plumbline_contracts::Digest;
use plumbline_contracts::extension::Workload;
use plumbline_contracts::observed::{GuestFacts, Health, Observed, WorkloadFacts, WorkloadState};
use plumbline_projection::{Goal, Node};

use super::{At, Finding, Judge, UNREPORTED, part};
use crate::Subject;
use crate::leaks::scrub_variables;

/// A tmpfs is a whole number of pages.
const PAGE: u64 = 4096;

impl Judge<'_> {
    pub(super) fn workload(&mut self, at: At<'_>, node: &Node, guest: &Observed<GuestFacts>) {
        let seen = part(guest, |facts| facts.workload.as_deref());
        let Some(planned) = &node.workload else {
            // An image that runs just as it says answers only for its health.
            let Some(facts) = seen.value() else { return };
            if facts.id.is_some() {
                self.launched_with(at, "settings", "the image's own", &seen, |_| {
                    Finding::of(false, "others")
                });
            }
            if facts.health != Health::NoCheck {
                self.health(at, &seen);
            }
            return;
        };
        let goal = self.blueprint.goal(node);
        let expected = match goal {
            Goal::Complete => "ended with status 0",
            Goal::Serve | Goal::Run => "running",
            Goal::Either => "running, or ended with status 0",
        };
        let secrets = self.secrets;
        self.check(at, Subject::Workload, expected, &seen, |facts| {
            let standing = match facts.state {
                WorkloadState::NotStarted(_) => scrub_variables(&facts.standing(), secrets),
                _ => facts.standing(),
            };
            Finding::of(goal.is_met_by(&facts.state), standing)
        });
        // One that was never started has nothing more to show.
        let Some(facts) = seen.value() else { return };
        if facts.state == WorkloadState::Waiting {
            return;
        }
        let has_check = goal == Goal::Serve || facts.health != Health::NoCheck;
        if has_check && facts.state == WorkloadState::Running {
            self.health(at, &seen);
        }
        self.launch(at, node, planned, &seen);
        self.folders_in_memory(at, planned, &seen);
        if !matches!(facts.state, WorkloadState::NotStarted(_)) {
            self.privileges(at, &node.privileges, &part(&seen, |facts| Some(&facts.privileges)));
        }
    }

    fn health(&mut self, at: At<'_>, seen: &Observed<&WorkloadFacts>) {
        let secrets = self.secrets;
        self.check(at, Subject::Health, "healthy", seen, |facts| match &facts.health {
            Health::Healthy => Finding::of(true, "healthy"),
            Health::Unhealthy(how) => {
                Finding::of(false, format_args!("unhealthy: {}", scrub_variables(how, secrets)))
            }
            Health::NoCheck => Finding::of(false, "no health check"),
            _ => UNREPORTED,
        });
    }

    fn launched_with(
        &mut self,
        at: At<'_>,
        what: &str,
        expected: impl Display,
        seen: &Observed<&WorkloadFacts>,
        find: impl FnOnce(&WorkloadFacts) -> Finding,
    ) {
        let subject = Subject::other(format_args!("workload's {what}"));
        self.check(at, subject, expected, seen, |facts| find(facts));
    }

    fn launch(
        &mut self,
        at: At<'_>,
        node: &Node,
        planned: &Workload,
        seen: &Observed<&WorkloadFacts>,
    ) {
        let as_planned = |same| Finding::of(same, if same { "as planned" } else { "others" });
        self.launched_with(at, "settings", "as planned", seen, |facts| {
            as_planned(facts.id == node.workload_id())
        });
        if planned.entrypoint.is_some() || planned.command.is_some() {
            self.command(at, node, planned, seen);
        }
        if let Some(user) = &planned.user {
            self.launched_with(at, "user", user, seen, |it| {
                Finding::of(it.user == *user, &it.user)
            });
        }
        if let Some(folder) = &planned.working_dir {
            self.launched_with(at, "folder", folder, seen, |facts| {
                Finding::of(Path::new("/").join(folder) == Path::new(&facts.folder), &facts.folder)
            });
        }
        if let Some(environment) = &node.environment {
            let planned = environment.variables(self.secrets).ok();
            let planned = planned.map(|it| Digest::of(serde_json::json!(it).to_string()));
            let digest = planned.map(|it| WorkloadFacts::environment_digest(self.challenge, &it));
            self.launched_with(at, "variables", "as planned", seen, |facts| {
                as_planned(digest.is_some() && facts.environment == digest)
            });
        }
    }

    fn command(
        &mut self,
        at: At<'_>,
        node: &Node,
        planned: &Workload,
        seen: &Observed<&WorkloadFacts>,
    ) {
        let variables = node.environment.as_ref().and_then(|it| it.variables(self.secrets).ok());
        let words = planned.revealed(&variables.unwrap_or_default()).stated_words();
        let is_public = words == planned.stated_words();
        let expected = if is_public { words.join(" ") } else { "as planned".to_owned() };
        self.launched_with(at, "command", expected, seen, |facts| {
            let is_it = |(seen, word): (&String, &String)| {
                seen == word || !is_public && seen == Digest::of(word).as_str()
            };
            // Only the guest knows the image's entry point.
            let same = match facts.argv.len().checked_sub(words.len()) {
                Some(skipped) if skipped == 0 || planned.entrypoint.is_none() => {
                    facts.argv[skipped..].iter().zip(&words).all(is_it)
                }
                _ => false,
            };
            // Another workload's words may be secret too.
            if is_public && facts.id == node.workload_id() {
                Finding::of(same, facts.argv.join(" "))
            } else {
                Finding::of(same, if same { "as planned" } else { "another" })
            }
        });
    }

    fn folders_in_memory(
        &mut self,
        at: At<'_>,
        planned: &Workload,
        seen: &Observed<&WorkloadFacts>,
    ) {
        for path in planned.tmpfs.keys() {
            let subject = Subject::other(format_args!("tmpfs {path}"));
            self.check(at, subject, "mounted", seen, |facts| {
                if facts.tmpfs.contains(path) {
                    Finding::of(true, "mounted")
                } else {
                    Finding::Missing
                }
            });
        }
        if let Some(bytes) = planned.shm_bytes {
            let subject = Subject::other("size of /dev/shm");
            self.check(at, subject, format_args!("{bytes} bytes"), seen, |facts| {
                let Some(found) = facts.shm_bytes else { return UNREPORTED };
                Finding::of(found.abs_diff(bytes) < PAGE, format_args!("{found} bytes"))
            });
        }
    }
}
