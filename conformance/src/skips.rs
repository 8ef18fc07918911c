//! Which cases a backend cannot be put through, and why.

use plumbline_runtime::{Checkpoints, Resets};

use crate::lab::Lab;
use crate::outcome::Case;
use crate::scenario;

pub(crate) fn why_skipped(lab: &Lab, case: Case) -> Option<&'static str> {
    let needs_files = matches!(case, Case::FileContent | Case::FileDrift);
    let needs_commands = needs_files || case == Case::KeepsRunning;
    if needs_commands && lab.backend().access().is_none() {
        Some("the backend cannot run commands in a machine")
    } else if needs_files && !scenario::has_files(lab.envelope()) {
        Some("the backend does not place files")
    } else if matches!(case, Case::Fork | Case::InstanceReset) && !offers_forks(lab) {
        Some("the backend does not fork")
    } else {
        None
    }
}

pub(crate) fn applies(lab: &Lab, case: Case) -> bool {
    why_skipped(lab, case).is_none()
}

fn offers_forks(lab: &Lab) -> bool {
    lab.backend().resets().and_then(Resets::checkpoints).and_then(Checkpoints::forks).is_some()
}
