//! The native names that follow from a range's owner.

use std::path::Path;

use crate::files;

/// User ids are taken from here up. No distribution gives these to people or to containers.
pub const FIRST_UID: u32 = 0x7000_0000;
const ID_DIGITS: usize = 12;

/// What names the folder of the range `name` of the store `state`.
pub fn id_of(state: &str, name: &str) -> String {
    files::hash_parts([state, name])[..ID_DIGITS].to_owned()
}

/// The id of the range at `folder`; `None` if no range's folder could have that name.
pub fn id_at(folder: &Path) -> Option<&str> {
    let name = folder.file_name()?.to_str()?;
    (name.len() == ID_DIGITS && name.bytes().all(|it| it.is_ascii_hexdigit())).then_some(name)
}

/// The user of a range's helper processes. State folders cannot consult each other, so it comes
/// from the range's id: two ranges share one with a chance of 1 in 2^27.
pub fn uid_of(id: &str) -> u32 {
    let hash = id.chars().filter_map(|digit| digit.to_digit(16)).take(7);
    FIRST_UID + (hash.fold(0, |sum, digit| sum << 4 | digit) >> 1)
}
