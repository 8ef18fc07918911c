//! The order of things that depend on each other.

use std::collections::BTreeMap;

/// The keys of `needs`, each after all that it needs; or else one that is in a cycle, or waits for one.
pub(super) fn sorted<K: Ord + Copy>(needs: &BTreeMap<K, Vec<K>>) -> Result<Vec<K>, K> {
    let mut waiting: BTreeMap<K, usize> = needs.iter().map(|(key, it)| (*key, it.len())).collect();
    let mut dependents: BTreeMap<K, Vec<K>> = BTreeMap::new();
    for (key, needed) in needs {
        needed.iter().for_each(|it| dependents.entry(*it).or_default().push(*key));
    }
    let mut order: Vec<K> = waiting.extract_if(.., |_, left| *left == 0).map(|it| it.0).collect();
    let mut done = 0;
    while let Some(key) = order.get(done).copied() {
        done += 1;
        for dependent in dependents.remove(&key).unwrap_or_default() {
            let left = waiting.entry(dependent).or_insert(1);
            *left -= 1;
            if *left == 0 {
                waiting.remove(&dependent);
                order.push(dependent);
            }
        }
    }
    waiting.into_keys().next().map_or(Ok(order), Err)
}
