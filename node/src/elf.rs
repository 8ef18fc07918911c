//! What an appliance needs to know of an x86-64 ELF file.

const INTERPRETER: usize = 3;

/// A little-endian number of `width` bytes.
pub fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    let field = bytes.get(at..at.checked_add(width)?)?;
    Some(field.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

/// Each segment's type and bytes, or `None` if this is not an x86-64 ELF file.
fn segments(file: &[u8]) -> Option<Vec<(usize, &[u8])>> {
    if !file.starts_with(b"\x7fELF\x02") || number(file, 18, 2)? != 62 {
        return None;
    }
    let table = file.get(number(file, 32, 8)?..)?;
    let segment = |index: usize| {
        let header = table.get(index * number(file, 54, 2)?..)?;
        let bytes = file.get(number(header, 8, 8)?..)?.get(..number(header, 32, 8)?)?;
        Some((number(header, 0, 4)?, bytes))
    };
    (0..number(file, 56, 2)?).map(segment).collect()
}

/// Whether the program runs with no library beside it.
pub fn is_static(file: &[u8]) -> bool {
    segments(file).is_some_and(|all| all.iter().all(|(kind, _)| *kind != INTERPRETER))
}
