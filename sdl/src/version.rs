//! Whether a module's version is one that an import asks for.

use std::cmp::Ordering;

/// `wanted` is `*`, a version, or comparisons such as `>=1.2,<2`. None if it is none of those.
pub(crate) fn satisfies(version: &str, wanted: &str) -> Option<bool> {
    let wanted = wanted.trim();
    if wanted.is_empty() || wanted == "*" || wanted == version {
        return Some(true);
    }
    let Some(version) = numbers(version) else { return Some(false) };
    wanted.split(',').try_fold(true, |all, clause| Some(holds(&version, clause.trim())? && all))
}

fn holds(version: &[u64], clause: &str) -> Option<bool> {
    let bound = clause.trim_start_matches(['<', '>', '=', '!', '~']);
    let operator = &clause[..clause.len() - bound.len()];
    if let Some(prefix) = bound.trim().strip_suffix(".*") {
        let matches = starts_with(version, &numbers(prefix)?);
        return match operator {
            "" | "==" => Some(matches),
            "!=" => Some(!matches),
            _ => None,
        };
    }
    let bound = numbers(bound.trim())?;
    let order = compare(version, &bound, version.len().max(bound.len()));
    Some(match operator {
        "" | "==" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        "~=" if bound.len() > 1 => order.is_ge() && starts_with(version, &bound[..bound.len() - 1]),
        _ => return None,
    })
}

fn numbers(version: &str) -> Option<Vec<u64>> {
    let parts = version.strip_prefix('v').unwrap_or(version).splitn(16, '.');
    parts.map(|part| part.parse().ok()).collect()
}

fn starts_with(version: &[u64], prefix: &[u64]) -> bool {
    compare(version, prefix, prefix.len()).is_eq()
}

/// Compares the first `length` parts, with missing ones as zero.
fn compare(left: &[u64], right: &[u64], length: usize) -> Ordering {
    let part = |version: &[u64], index: usize| version.get(index).copied().unwrap_or(0);
    (0..length).map(|index| part(left, index)).cmp((0..length).map(|index| part(right, index)))
}

#[cfg(test)]
mod tests {
    use super::satisfies;

    #[test]
    fn compares_by_number_and_not_by_text() {
        for wanted in ["*", "1.10", "1.10.0", "1.*", ">=1.9, <2", "~=1.2", "!=1.1"] {
            assert_eq!(satisfies("1.10.0", wanted), Some(true), "{wanted}");
        }
        for wanted in ["1.1", "2.*", ">1.10", "~=1.2.0", ">=1,<1.10"] {
            assert_eq!(satisfies("1.10.0", wanted), Some(false), "{wanted}");
        }
        assert_eq!(satisfies("1.10.0", "^1"), None);
    }
}
