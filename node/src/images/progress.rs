//! Progress of adding an image.

/// How far an image has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ImageProgress<'a> {
    /// Bytes were copied.
    Copied {
        /// The bytes so far.
        done: u64,
        /// All bytes, if known.
        total: Option<u64>,
    },
    /// A step of a build began.
    Step(&'a str),
}
