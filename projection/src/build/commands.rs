//! Says in a plan what `x-plumbline` has a node run.

use super::Builder;
use crate::{Node, NoteKind};

const LONGEST_QUOTE: usize = 60;

impl Builder<'_> {
    pub(super) fn note_commands(&mut self, Node { address, hooks, .. }: &Node) {
        let mut note = |text: String| self.note(NoteKind::Extension, address, &text);
        for step in &hooks.setup {
            note(format!("setup `{}` runs {}", step.name, command(&step.run, &step.user)));
        }
        for reload in &hooks.reload {
            let paths = Vec::from_iter(reload.when.iter().map(|it| it.as_str())).join(" or ");
            note(format!("a change in {paths} runs {}", command(&reload.run, &reload.user)));
        }
        if let Some(health) = &hooks.health {
            note(format!("its health is checked by {}", command(&health.run, &health.user)));
        }
        for path in &hooks.placed_once {
            note(format!("{path} is placed only on a new disk"));
        }
    }
}

/// The start of a script, and who runs it.
fn command(script: &str, user: &Option<String>) -> String {
    let script = script.trim();
    let start: String = script.chars().take_while(|it| *it != '\n').take(LONGEST_QUOTE).collect();
    let more = if start == script { "" } else { "…" };
    let user = user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
    format!("`{start}{more}`{user}")
}
