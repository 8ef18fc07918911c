//! The paths that are placed once, and are the participant's from then on.

use std::collections::BTreeSet;

use crate::binds;
use crate::failure::Result;
use crate::paths::placements;
use crate::state::State;
use crate::wire::{Placement, Plan};

/// Whether `path` is placed once, and has been.
pub(super) fn is_given(path: &str, state: &State) -> bool {
    state.wanted.is_placed_once(path) && state.given.contains_key(path)
}

/// Gives away what the `earlier` plan placed for good, and this one only once.
pub(super) fn adopt(earlier: &Plan, state: &mut State) {
    let managed = placements(&earlier.steps).filter(|it| !earlier.is_placed_once(&it.path));
    for Placement { path, digest, .. } in managed {
        if state.wanted.is_placed_once(path) && state.paths.contains_key(path) {
            state.given.insert(path.clone(), digest.clone());
        }
    }
}

/// Records that `placed` stand as their plan has it.
pub(super) fn record<'a>(placed: impl Iterator<Item = &'a Placement>, state: &mut State) {
    for Placement { path, digest, .. } in placed {
        if state.wanted.is_placed_once(path) {
            state.given.entry(path.clone()).or_insert_with(|| digest.clone());
        } else {
            state.given.remove(path);
        }
    }
}

/// What was placed once from another source than the plan's.
pub(super) fn outdated(state: &State) -> Result<Vec<String>> {
    let plan = &state.wanted;
    let mut paths = Vec::new();
    for Placement { path, digest, .. } in placements(&plan.steps) {
        if is_given(path, state) && state.given[path] != *digest {
            paths.push(path.clone());
        }
    }
    for bind in &plan.binds {
        if plan.is_placed_once(&bind.path) && binds::is_outdated(bind)? {
            paths.push(bind.path.clone());
        }
    }
    Ok(paths)
}

/// Leaves the participant what was given and is no longer planned. It stays given, should it be planned again.
pub(super) fn let_go(plan: &Plan, state: &mut State) {
    if state.given.is_empty() {
        return;
    }
    let planned: BTreeSet<_> = placements(&plan.steps).map(|it| &it.path).collect();
    state.paths.retain(|path, _| planned.contains(path) || !state.given.contains_key(path));
}
