//! The operating system's randomness.

/// Fresh random bytes.
pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

/// A number below `bound`, each as likely as any other.
pub(crate) fn below(bound: usize) -> usize {
    let fair = usize::MAX - usize::MAX % bound;
    let drawn =
        std::iter::repeat_with(|| usize::from_ne_bytes(bytes())).find(|&number| number < fair);
    drawn.unwrap_or_default() % bound
}
