//! The order in which RAES lists operations.

use std::collections::{HashMap, VecDeque};

use plumbline_contracts::Resource;

use crate::{Fault, FaultKind};

/// Puts each resource after its ordering dependencies. Edges that leave the set are ignored.
///
/// Plan digests depend on this exact order: Kahn's algorithm with a first-in, first-out queue, and
/// ties broken by address. A general topological sort would not do.
pub fn order<T>(mut items: Vec<T>, resource: impl Fn(&T) -> &Resource) -> Result<Vec<T>, Fault> {
    items.sort_by(|a, b| resource(a).address.cmp(&resource(b).address));
    let index: HashMap<_, _> =
        items.iter().enumerate().map(|(i, item)| (&resource(item).address, i)).collect();
    let dependencies = |i: usize| {
        resource(&items[i]).ordering_dependencies.iter().filter_map(|d| index.get(d).copied())
    };

    let mut waiting = vec![0_usize; items.len()];
    let mut dependents = vec![Vec::new(); items.len()];
    for (i, count) in waiting.iter_mut().enumerate() {
        for dependency in dependencies(i) {
            *count += 1;
            dependents[dependency].push(i);
        }
    }
    let mut queue: VecDeque<_> = (0..items.len()).filter(|&i| waiting[i] == 0).collect();
    let mut ordered = Vec::with_capacity(items.len());
    while let Some(next) = queue.pop_front() {
        ordered.push(next);
        for &dependent in &dependents[next] {
            waiting[dependent] -= 1;
            if waiting[dependent] == 0 {
                queue.push_back(dependent);
            }
        }
    }

    if let Some(mut stuck) = waiting.iter().position(|&count| count > 0) {
        // What only waits for a cycle is not to blame: walk back until a resource comes round again.
        let mut seen = vec![false; items.len()];
        while !std::mem::replace(&mut seen[stuck], true) {
            stuck =
                dependencies(stuck).find(|&dependency| waiting[dependency] > 0).unwrap_or(stuck);
        }
        let address = &resource(&items[stuck]).address;
        let message = format!("{address} depends on itself, through a cycle");
        let hint = "remove one of the links or dependencies";
        return Err(Fault::new(FaultKind::Unbuildable, address, "", message, hint));
    }
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    Ok(ordered.into_iter().filter_map(|i| items[i].take()).collect())
}
