//! The words of a service's commands that a variable has filled in. They may be passwords.

use plumbline_contracts::extension::Words;

use crate::tree::Node;

/// Marks a word as one of them, and adds nothing to it.
pub(super) const MARK: &str = "${_:+}";

/// Where a service has each list.
pub(super) fn place(list: Words) -> &'static [&'static str] {
    match list {
        Words::Entrypoint => &["entrypoint"],
        Words::Command => &["command"],
        Words::HealthCheck => &["healthcheck", "test"],
    }
}

/// Each such word's list, and its index there.
pub(super) fn of(service: &Node) -> Vec<(Words, usize)> {
    let mut found = Vec::new();
    for &list in Words::ALL {
        let words = place(list).iter().try_fold(service, |node, key| node.get(key));
        // A health check begins with its kind.
        let first = usize::from(list == Words::HealthCheck);
        let words = words.map_or(&[][..], Node::items).iter().enumerate().skip(first);
        found.extend(words.filter(|(_, word)| is_filled_in(word)).map(|(index, _)| (list, index)));
    }
    found
}

/// The words of a command that was one string all have that string as what was typed.
pub(super) fn is_filled_in(word: &Node) -> bool {
    let (Some(text), Some(substitution)) = (word.text(), &word.substitution) else { return false };
    let typed = &substitution.typed;
    let is_a_name =
        |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_' || c == '{');
    let names_a_variable = typed.split("$$").any(|part| part.split('$').skip(1).any(is_a_name));
    names_a_variable && !text.is_empty() && !typed.split_whitespace().any(|it| it == text)
}
