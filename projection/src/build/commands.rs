//! Says in a plan what `x-plumbline` has a node run.

use plumbline_contracts::GuestPath;

use super::Builder;
use crate::{Node, NoteKind, Placement};

const LONGEST_QUOTE: usize = 60;

impl Builder<'_> {
    pub(super) fn note_commands(&mut self, node: &Node) {
        self.check_command_paths(node);
        let Node { address, hooks, .. } = node;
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

    /// A path at which nothing is placed is likely a slip, and would do nothing.
    fn check_command_paths(&mut self, node: &Node) {
        let Node { address, hooks, .. } = node;
        let once = hooks.placed_once.iter().map(|path| ("placed-once", path));
        let when = hooks.reload.iter().flat_map(|it| &it.when).map(|path| ("reload", path));
        for (key, top) in once.chain(when) {
            let is_covered = |path: &GuestPath| path == top || path.is_below(top);
            let covers_any = node.placements.iter().any(|placement| match placement {
                Placement::File(file) => is_covered(&file.path),
                Placement::Bind(bind) => is_covered(&bind.path) || top.is_below(&bind.path),
                _ => false,
            });
            if !covers_any {
                let text = format!("its `{key}` names {top}, but no file is placed there");
                self.note(NoteKind::Warning, address, &text);
            }
        }
        for bind in node.bind_copies().filter(|it| !hooks.is_placed_once(&it.path)) {
            for top in hooks.placed_once.iter().filter(|top| top.is_below(&bind.path)) {
                let message = format_args!(
                    "`placed-once` names {top}, a part of the bind mount {}",
                    bind.path
                );
                let hint = "name the whole mount, or give that part a mount of its own";
                if !bind.holes.contains(top) {
                    self.refuse::<()>(address, "/x-plumbline/hooks/placed_once", message, hint);
                }
            }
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
